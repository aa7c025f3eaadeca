locals {
  anywhere = ["0.0.0.0/0", "::/0"]
}

resource "digitalocean_vpc" "mesh" {
  name     = var.name
  region   = var.region
  ip_range = var.vpc_range
}

resource "digitalocean_tag" "mesh" {
  name = var.name
}

# It applies by tag, and is made first, so that no host is ever without it.
resource "digitalocean_firewall" "mesh" {
  name = var.name
  tags = [digitalocean_tag.mesh.name]

  inbound_rule {
    protocol         = "tcp"
    port_range       = "22"
    source_addresses = var.ssh_ranges
  }

  inbound_rule {
    protocol         = "tcp"
    port_range       = "9077"
    source_addresses = [digitalocean_vpc.mesh.ip_range]
  }

  dynamic "outbound_rule" {
    for_each = ["tcp", "udp"]

    content {
      protocol              = outbound_rule.value
      port_range            = "1-65535"
      destination_addresses = local.anywhere
    }
  }
}

resource "terraform_data" "purpose" {
  input = var.purpose
}

resource "digitalocean_droplet" "node" {
  count = var.node_count

  name      = "${var.name}-${count.index + 1}"
  image     = "ubuntu-24-04-x64"
  region    = var.region
  size      = var.size
  vpc_uuid  = digitalocean_vpc.mesh.id
  ssh_keys  = var.ssh_keys
  tags      = [digitalocean_tag.mesh.name]
  user_data = "#cloud-config\n${yamlencode(local.cloud_config)}"

  depends_on = [digitalocean_firewall.mesh]

  lifecycle {
    # The first three count only at the first boot. A change would replace every host at once, and
    # with them every key and every copy of the data. A change of size would power off every host
    # at once, and grow its disk, which cannot be undone.
    ignore_changes       = [image, ssh_keys, user_data, size]
    replace_triggered_by = [terraform_data.purpose]
  }
}
