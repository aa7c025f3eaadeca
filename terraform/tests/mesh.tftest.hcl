mock_provider "digitalocean" {
  mock_resource "digitalocean_vpc" {
    defaults = { ip_range = "10.9.0.0/20" }
  }

  mock_resource "digitalocean_droplet" {
    defaults = { ipv4_address = "203.0.113.10", ipv4_address_private = "10.9.0.2" }
  }
}

variables {
  package    = "meshnode[semantic] @ git+https://git.example/meshnode.git@0123abc"
  ssh_keys   = ["12345"]
  ssh_ranges = ["198.51.100.0/24"]
}

run "mesh" {
  assert {
    condition     = digitalocean_droplet.node[*].name == ["meshnode-1", "meshnode-2", "meshnode-3", "meshnode-4"]
    error_message = "There should be four hosts."
  }

  assert {
    condition = alltrue([
      for node in digitalocean_droplet.node :
      node.image == "ubuntu-24-04-x64" && node.vpc_uuid == digitalocean_vpc.mesh.id && node.tags == digitalocean_firewall.mesh.tags
    ])
    error_message = "Each host should be Ubuntu 24.04, in the VPC and behind the firewall."
  }

  assert {
    condition = toset([
      for rule in digitalocean_firewall.mesh.inbound_rule :
      "${rule.protocol} ${rule.port_range} ${join(",", rule.source_addresses)}"
    ]) == toset(["tcp 22 198.51.100.0/24", "tcp 9077 10.9.0.0/20"])
    error_message = "Only SSH from the given range, and 9077 from the VPC, should get in."
  }

  assert {
    condition     = !strcontains(digitalocean_droplet.node[0].user_data, "power-off")
    error_message = "A lasting mesh should not power off."
  }

  assert {
    condition     = contains(yamldecode(digitalocean_droplet.node[0].user_data).runcmd, ["/usr/local/sbin/meshnode-install", var.package])
    error_message = "The package should be one argument of the installer."
  }

  assert {
    condition     = output.inventory.hosts[3] == { name = "meshnode-4", ssh_host = "203.0.113.10", user = "root", address = "10.9.0.2" }
    error_message = "The inventory should have the form that the gate reads."
  }
}

run "growing_keeps_the_first_hosts" {
  variables {
    node_count = 6
    package    = "https://files.example/meshnode-2.0-py3-none-any.whl"
    size       = "s-4vcpu-8gb"
  }

  assert {
    condition     = [for node in digitalocean_droplet.node : node.size == var.size] == [false, false, false, false, true, true]
    error_message = "Only the new hosts should get the new size."
  }

  assert {
    condition     = [for node in digitalocean_droplet.node : strcontains(node.user_data, var.package)] == [false, false, false, false, true, true]
    error_message = "Only the new hosts should get the new package."
  }
}

run "gate" {
  variables {
    purpose = "gate"
    package = "upload"
  }

  assert {
    condition = alltrue([
      for node in digitalocean_droplet.node :
      yamldecode(node.user_data).runcmd == [["systemctl", "daemon-reload"], ["systemctl", "enable", "--now", "meshnode-power-off.timer"]]
    ])
    error_message = "A gate's hosts should start the timer, and wait for the upload."
  }

  assert {
    condition     = strcontains(digitalocean_droplet.node[0].user_data, "OnBootSec=8h")
    error_message = "A gate's hosts should power off after 8 hours."
  }
}
