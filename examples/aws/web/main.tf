terraform {
  backend "s3" {
    key          = "prod.tfstate"
    use_lockfile = true
  }
}

module "base" {
  source = "../modules/network"
}
