locals {
  a = <<END
text
}
