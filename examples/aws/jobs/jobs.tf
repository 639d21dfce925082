module "jobs" {
  source     = "../modules/jobs"
  subnet_ids = module.base.private_subnet_ids
}
