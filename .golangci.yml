version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - thelper
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - (io.Closer).Close
        - (net.Conn).Close
        - (net.Listener).Close
        - (*database/sql.Rows).Close
        - crypto/rand.Read
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # The design asks for this module by name, although it is deprecated.
      - path: ^(transport/ws|internal/access)/
        linters: [staticcheck]
        text: "SA1019: .*websocket"
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/coney/coney]
