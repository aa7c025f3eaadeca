# The acceptance gate. To use it, copy this file to .github/workflows/.
#
# The DigitalOcean job costs money, so it runs only when asked for. It needs the secrets
# DIGITALOCEAN_TOKEN and GATE_SSH_KEY, a private key whose public half is in that account.
name: gate

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      digitalocean:
        description: Also run on four DigitalOcean droplets
        type: boolean
        default: false
      region:
        description: A region that already has a default VPC
        type: string
        default: nyc3

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  runner:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        driver: [local, netns]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install
        run: |
          sudo apt-get update --quiet
          sudo apt-get install --quiet --yes iproute2 nftables python3-venv
          make install
          .venv/bin/pip install --quiet --constraint requirements-dev.txt --editable '.[a2a]'
      - name: Run the gate on loopback
        if: matrix.driver == 'local'
        run: .venv/bin/meshnode gate run --driver local --out build/gate
      - name: Run the gate in network namespaces
        if: matrix.driver == 'netns'
        run: sudo .venv/bin/meshnode gate run --driver netns --out build/gate
      - name: Take the evidence back from root
        if: always() && matrix.driver == 'netns'
        run: sudo chown -R "$USER" build
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gate-${{ matrix.driver }}
          path: build/gate

  digitalocean:
    if: github.event_name == 'workflow_dispatch' && inputs.digitalocean
    needs: runner
    runs-on: ubuntu-24.04
    # Longer than its steps together, so that there is always time to destroy.
    timeout-minutes: 150
    concurrency: gate-digitalocean
    env:
      TF_IN_AUTOMATION: "1"
      TF_INPUT: "0"
      TF_VAR_name: meshnode-gate-${{ github.run_id }}-${{ github.run_attempt }}
      TF_VAR_package: upload
      TF_VAR_purpose: gate
      TF_VAR_region: ${{ inputs.region }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false
      - name: Install, and make a wheel of this commit
        timeout-minutes: 10
        run: |
          make install
          .venv/bin/pip wheel --quiet --no-deps --wheel-dir dist .
      - name: Allow SSH from this runner only
        timeout-minutes: 2
        env:
          GATE_SSH_KEY: ${{ secrets.GATE_SSH_KEY }}
        run: |
          umask 077
          mkdir -p ~/.ssh
          printf '%s\n' "${GATE_SSH_KEY:?Set the secret GATE_SSH_KEY.}" >~/.ssh/gate
          printf 'IdentityFile ~/.ssh/gate\nIdentitiesOnly yes\n' >>~/.ssh/config
          fingerprint=$(ssh-keygen -y -f ~/.ssh/gate | ssh-keygen -l -E md5 -f - | cut -d ' ' -f 2)
          address=$(curl --ipv4 --fail --silent --show-error --retry 3 https://checkip.amazonaws.com)
          echo "TF_VAR_ssh_keys=[\"${fingerprint#MD5:}\"]" >>"$GITHUB_ENV"
          echo "TF_VAR_ssh_ranges=[\"$address/32\"]" >>"$GITHUB_ENV"
      - name: Make the hosts
        id: apply
        timeout-minutes: 20
        env:
          DIGITALOCEAN_TOKEN: ${{ secrets.DIGITALOCEAN_TOKEN }}
        run: |
          terraform -chdir=terraform init
          terraform -chdir=terraform apply -auto-approve
          terraform -chdir=terraform output -json >"$RUNNER_TEMP/inventory.json"
      - name: Wait for cloud-init, and install the wheel
        timeout-minutes: 25
        run: terraform/upload.sh dist/meshnode-*.whl a2a <"$RUNNER_TEMP/inventory.json"
      - name: Run the gate
        timeout-minutes: 60
        run: >-
          .venv/bin/meshnode gate run --driver ssh --inventory "$RUNNER_TEMP/inventory.json"
          --out build/gate
      - name: Destroy the hosts
        id: destroy
        if: always() && steps.apply.outcome != 'skipped'
        timeout-minutes: 20
        env:
          DIGITALOCEAN_TOKEN: ${{ secrets.DIGITALOCEAN_TOKEN }}
        # A VPC can seem to have members for a while after they are gone.
        run: >-
          terraform -chdir=terraform destroy -auto-approve ||
          terraform -chdir=terraform destroy -auto-approve
      - name: Keep the state, to destroy by hand what is still billed
        if: always() && steps.destroy.outcome == 'failure'
        uses: actions/upload-artifact@v4
        with:
          name: terraform-state
          path: terraform/terraform.tfstate
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gate-ssh
          path: build/gate
