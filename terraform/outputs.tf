output "inventory" {
  description = "For upload.sh and `meshnode gate run --driver ssh`, which read `terraform output -json`."
  value = {
    hosts = [
      for node in digitalocean_droplet.node : {
        name     = node.name
        ssh_host = node.ipv4_address
        user     = "root"
        address  = node.ipv4_address_private
      }
    ]
  }
}
