# Envoy beside a program that calls agents. Clusters, their pins and tunnels come from iacp.
#
#   iacp envoy serve --certificate caller.pem --key caller.key org.example.till
#   envoy -c caller.yaml --drain-time-s 0
#   curl -H 'Host: org.example.till' http://127.0.0.1:9000/
node: { id: caller, cluster: iacp }

# Even without that flag, a tunnel to a revoked key ends at its next read, not over ten minutes.
layered_runtime:
  layers:
    - name: iacp
      static_layer:
        envoy.reloadable_features.filter_chain_drain_uses_configured_strategy: false

dynamic_resources:
  ads_config:
    api_type: DELTA_GRPC
    transport_api_version: V3
    grpc_services:
      - envoy_grpc:
          cluster_name: iacp_xds
          # A restarted server is found again within a second.
          retry_policy:
            retry_back_off: { base_interval: 0.1s, max_interval: 0.5s }
  cds_config: { ads: {}, resource_api_version: V3 }
  lds_config: { ads: {}, resource_api_version: V3 }

static_resources:
  clusters:
    - name: iacp_xds
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              connection_keepalive: { interval: 10s, timeout: 5s }
      load_assignment:
        cluster_name: iacp_xds
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 4781 }

  listeners:
    # Plain HTTP for any watched agent. Whoever can reach it speaks with the caller's key.
    - name: agents_by_host
      address:
        socket_address: { address: 127.0.0.1, port_value: 9000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: agents
                # A revocation does not cut an exchange that is under way; this does.
                common_http_protocol_options: { max_stream_duration: 15s }
                route_config:
                  virtual_hosts:
                    - name: agents
                      domains: ["*"]
                      routes:
                        - match:
                            prefix: /
                            # EIDs and names, and not iacp_xds.
                            headers:
                              - name: ":authority"
                                string_match: { safe_regex: { regex: "[a-z0-9.-]+" } }
                          route: { cluster_header: ":authority" }
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
