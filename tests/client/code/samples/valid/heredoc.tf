locals {
  text = <<-END
    }
    module "not_a_block" {
    ${upper("x")} $${kept}
  END
}

output "last" {
  value = 1
}
