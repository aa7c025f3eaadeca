# Nothing here is secret: each node makes its key on its own host.
locals {
  is_gate = var.purpose == "gate"

  service_files = [
    {
      path        = "/etc/systemd/system/meshnode.service"
      permissions = "0644"
      content     = file("${path.module}/../ops/systemd/meshnode.service")
    },
    {
      path        = "/etc/sysusers.d/meshnode.conf"
      permissions = "0644"
      content     = file("${path.module}/../ops/systemd/sysusers.conf")
    },
    {
      path        = "/usr/local/sbin/meshnode-install"
      permissions = "0755"
      content     = file("${path.module}/host/install.sh")
    },
    {
      path        = "/etc/default/meshnode-install"
      permissions = "0644"
      content     = "PURPOSE=${var.purpose}\nVPC_RANGE=${digitalocean_vpc.mesh.ip_range}\n"
    },
  ]

  power_off_files = [
    for name in ["meshnode-power-off.service", "meshnode-power-off.timer"] : {
      path        = "/etc/systemd/system/${name}"
      permissions = "0644"
      content     = file("${path.module}/host/${name}")
    }
  ]

  cloud_config = {
    ssh_pwauth     = false
    package_update = true
    packages       = ["git", "nftables", "python3-venv"]
    write_files    = concat(local.service_files, local.is_gate ? local.power_off_files : [])
    # The timer comes before the install, which may fail or hang.
    runcmd = concat(
      [["systemctl", "daemon-reload"]],
      local.is_gate ? [["systemctl", "enable", "--now", "meshnode-power-off.timer"]] : [],
      var.package == "upload" ? [] : [["/usr/local/sbin/meshnode-install", var.package]],
    )
  }
}
