variable "network_id" {
  type = string
}

variable "servers" {
  type = number
}

resource "terraform_data" "server" {
  count = var.servers
  input = var.network_id

  # Real servers take a while, which lets the demo show two applies at once.
  provisioner "local-exec" {
    command = "sleep 3"
    quiet   = true
  }
}
