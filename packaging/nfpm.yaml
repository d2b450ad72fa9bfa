name: coney
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: net
maintainer: The coney authors
license: MIT
depends: [passwd]
description: |-
  message broker in one binary and one SQLite file
  It has RabbitMQ's exchanges, queues and streams, and Redis's streams, lists
  and pub/sub, and works with their clients.
contents:
  - {src: coney, dst: /usr/bin/coney, file_info: {mode: 0755}}
  - {src: coney.toml, dst: /etc/coney/coney.toml, type: config|noreplace}
  - {src: systemd/*, dst: /usr/lib/systemd/system/}
  - {src: completion.bash, dst: /usr/share/bash-completion/completions/coney}
  - {src: completion.zsh, dst: /usr/share/zsh/vendor-completions/_coney}
  - {src: completion.fish, dst: /usr/share/fish/vendor_completions.d/coney.fish}
  - {src: LICENSE, dst: /usr/share/doc/coney/copyright}
scripts:
  postinstall: postinst
  preremove: prerm
