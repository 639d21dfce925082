module "base" {
  source = "../modules/base"
  cidr   = "10.0.0.0/16"
}
