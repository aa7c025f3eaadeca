variable "package" {
  description = "Where the hosts get meshnode: the https URL of a wheel or a git repository, as pip takes it. Or \"upload\", to send a wheel with upload.sh."
  type        = string
  nullable    = false

  # A bare name would install whatever a stranger has published under it.
  validation {
    condition     = var.package == "upload" || can(regex("^(meshnode(\\[[a-z0-9,]+\\])? @ )?(git\\+)?https://[^/@\\s]+/[^?\\s]+$", var.package))
    error_message = "Give \"upload\", or a URL such as git+https://HOST/meshnode.git@COMMIT. meshnode is in no package index. The URL may hold no password and no query, since every process on a host can read it."
  }
}

variable "ssh_keys" {
  description = "Ids or fingerprints of SSH keys in the DigitalOcean account. They may log in as root."
  type        = list(string)
  nullable    = false

  validation {
    condition     = length(var.ssh_keys) > 0 && alltrue([for key in var.ssh_keys : can(regex("^([0-9]+|([0-9a-f]{2}:){15}[0-9a-f]{2})$", key))])
    error_message = "Give at least one key's id or MD5 fingerprint, as `doctl compute ssh-key list` prints them."
  }
}

variable "ssh_ranges" {
  description = "Where SSH is accepted from, such as [\"203.0.113.7/32\"]."
  type        = list(string)
  nullable    = false

  validation {
    condition     = length(var.ssh_ranges) > 0 && alltrue([for range in var.ssh_ranges : can(cidrhost(range, 0)) && !can(regex("/0+$", range))])
    error_message = "Give at least one range in CIDR form, such as 203.0.113.7/32, and not the whole internet."
  }
}

variable "purpose" {
  description = "\"mesh\" starts a lasting node on each host. \"gate\" leaves port 9077 free, and powers the hosts off after 8 hours. A change replaces the hosts."
  type        = string
  default     = "mesh"
  nullable    = false

  validation {
    condition     = contains(["mesh", "gate"], var.purpose)
    error_message = "Give \"mesh\" or \"gate\"."
  }
}

variable "node_count" {
  description = "How many hosts."
  type        = number
  default     = 4
  nullable    = false

  validation {
    condition     = var.node_count >= 1 && var.node_count <= 100 && floor(var.node_count) == var.node_count
    error_message = "Give a whole number from 1 to 100."
  }
}

variable "name" {
  description = "Names the VPC, the firewall and the tag, and starts each host's name. Each mesh in an account needs its own."
  type        = string
  default     = "meshnode"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,49}$", var.name))
    error_message = "Give up to 50 lower-case letters, digits and hyphens, with a letter first."
  }
}

variable "region" {
  description = "A DigitalOcean region."
  type        = string
  default     = "nyc3"
  nullable    = false
}

variable "size" {
  description = "A droplet size. A change reaches only new hosts: resize the others one at a time, with doctl."
  type        = string
  default     = "s-2vcpu-2gb"
  nullable    = false
}

variable "vpc_range" {
  description = "The VPC's private range. By default DigitalOcean picks one that the account does not use."
  type        = string
  default     = null

  validation {
    condition     = var.vpc_range == null || (can(cidrnetmask(var.vpc_range)) && can(regex("^(10|172\\.(1[6-9]|2[0-9]|3[01])|192\\.168)\\..*/(1[6-9]|2[0-4])$", var.vpc_range)))
    error_message = "Give a private IPv4 range from /16 to /24, such as 10.77.0.0/24."
  }
}
