variable "subnet_ids" {
  type = list(string)
}

resource "aws_ssm_parameter" "subnets" {
  name  = "/jobs/subnets"
  type  = "StringList"
  value = join(",", var.subnet_ids)
}
