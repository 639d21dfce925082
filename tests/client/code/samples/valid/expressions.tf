locals {
  pairs = { for key, value in { a = 1 } : key => value... if value > 0 }
  text  = "%{if true}${"}"}%{else}\"%{endif}"
  ids   = [{ id = 1e3 }][*].id
}

output "last" {
  value = 1
}
