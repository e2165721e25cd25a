# shellcheck shell=sh

# Adds a version to a vault, in place of `az keyvault certificate import`. Usage: upload VAULT/NAME FILE
upload() {
  curl --silent --show-error --fail-with-body --noproxy '*' --upload-file "$2" "http://$VAULTS/$1"
}

# Shakes hands with Traefik as a client that verifies, and says which certificate it got. Usage: visit HOST
visit() {
  openssl s_client -connect "$TRAEFIK" -servername "$1" -verify_hostname "$1" -CAfile "$FILES/roots.pem" -brief \
    </dev/null 2>&1 | grep -E '^(Peer certificate|Verification|connect)'
}
