# For --web.config.file. Paths are relative to this file, and changes apply without a restart.
tls_server_config:
  cert_file: server.crt
  key_file: server.key

  # To admit only clients with a certificate from your CA:
  # client_auth_type: RequireAndVerifyClientCert
  # client_ca_file: ca.crt
  # client_allowed_sans: [prometheus.example]

# To ask for a password, hash it with: htpasswd -nBC 10 '' | tr -d :
# basic_auth_users:
#   prometheus: HASH
