variable bare {}
variable "größe" { default = -1 }

output "last" {
  value = 1
}
