# module "a" {
// }
/* output "hidden" {
} */

output "last" {
  value = 1
}
