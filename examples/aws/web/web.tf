module "web" {
  source = "../modules/web"
  vpc_id = module.base.vpc_id
}
