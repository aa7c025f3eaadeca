terraform {
  required_version = ">= 1.7"

  required_providers {
    digitalocean = {
      source  = "digitalocean/digitalocean"
      version = ">= 1.20, < 3"
    }
  }
}

# It reads its token from DIGITALOCEAN_TOKEN.
provider "digitalocean" {}
