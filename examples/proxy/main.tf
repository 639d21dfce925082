module "base" {
  source = "../modules/base"
  cidr   = "10.0.0.0/16"
}

module "proxy" {
  source     = "../modules/service"
  network_id = module.base.network_id
  servers    = 2
}
