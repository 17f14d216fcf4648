# Envoy in front of an agent that speaks no TLS itself. It proves the agent's key, lets in the
# callers whose pins are listed, and passes their bytes to 127.0.0.1:8080.
#
#   iacp envoy certificate --key agent.key -o agent.pem
#   envoy -c agent.yaml
#   iacp publish --key agent.key --locator 127.0.0.1:8443 --keep
static_resources:
  listeners:
    - name: callers
      address:
        # For callers on other hosts, use an address that they can reach, and publish that.
        socket_address: { address: 127.0.0.1, port_value: 8443 }
      filter_chains:
        - transport_socket:
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
              require_client_certificate: true
              common_tls_context:
                tls_params:
                  tls_minimum_protocol_version: TLSv1_3
                  # Envoy takes no Ed25519 key unless it is named.
                  signature_algorithms: [ed25519]
                tls_certificates:
                  - certificate_chain: { filename: agent.pem }
                    private_key: { filename: agent.key }
                validation_context:
                  # One for each caller, from `iacp envoy pin EID`. Envoy does not start with this one.
                  verify_certificate_spki: ["CALLER_PIN"]
          filters:
            - name: envoy.filters.network.tcp_proxy
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
                stat_prefix: agent
                cluster: agent

  clusters:
    - name: agent
      load_assignment:
        cluster_name: agent
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8080 }
