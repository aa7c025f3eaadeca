mock_provider "digitalocean" {}

variables {
  package    = "upload"
  ssh_keys   = ["3b:16:bf:e4:8b:00:8b:b8:59:8c:a9:d3:f0:19:45:fa"]
  ssh_ranges = ["198.51.100.7/32", "2001:db8::/48"]
  vpc_range  = "10.77.0.0/24"
}

run "these_are_accepted" {
  command = plan

  assert {
    condition     = digitalocean_vpc.mesh.ip_range == "10.77.0.0/24"
    error_message = "The VPC should have the given range."
  }
}

run "a_package_by_name" {
  command = plan
  variables { package = "meshnode" }
  expect_failures = [var.package]
}

run "a_password_in_the_url" {
  command = plan
  variables { package = "git+https://me:secret@git.example/meshnode.git" }
  expect_failures = [var.package]
}

run "plain_http" {
  command = plan
  variables { package = "http://files.example/meshnode-1-py3-none-any.whl" }
  expect_failures = [var.package]
}

run "no_ssh_key" {
  command = plan
  variables { ssh_keys = [] }
  expect_failures = [var.ssh_keys]
}

run "ssh_from_anywhere" {
  command = plan
  variables { ssh_ranges = ["198.51.100.0/24", "0.0.0.0/0"] }
  expect_failures = [var.ssh_ranges]
}

run "an_address_for_a_range" {
  command = plan
  variables { ssh_ranges = ["198.51.100.7"] }
  expect_failures = [var.ssh_ranges]
}

run "an_unknown_purpose" {
  command = plan
  variables { purpose = "test" }
  expect_failures = [var.purpose]
}

run "half_a_host" {
  command = plan
  variables { node_count = 2.5 }
  expect_failures = [var.node_count]
}

run "a_name_with_a_space" {
  command = plan
  variables { name = "my mesh" }
  expect_failures = [var.name]
}

run "a_public_vpc_range" {
  command = plan
  variables { vpc_range = "203.0.113.0/24" }
  expect_failures = [var.vpc_range]
}
