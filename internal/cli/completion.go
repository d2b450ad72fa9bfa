package cli

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
)

// completionScripts ask the binary for the completions, so they never go out of date. If there are none, the shell
// completes file names.
var completionScripts = map[string]string{
	"bash": `_coney() { mapfile -t COMPREPLY < <("$1" completion bash --words -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null); }
complete -o default -F _coney coney`,
	"zsh": `#compdef coney
_coney() {
  local -a offers=(${(f)"$(${words[1]} completion zsh --words -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#offers )); then compadd -a offers; else _files; fi
}
if [ "$funcstack[1]" = _coney ]; then _coney "$@"; else compdef _coney coney; fi`,
	"fish": `function __coney_offers
  set -l word (commandline -ct)
  coney completion fish --words -- (commandline -opc)[2..] "$word" 2>/dev/null | string match -r '.+'; or __fish_complete_path "$word"
end
complete -c coney -f -a '(__coney_offers)'`,
}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "print the completion script for bash, zsh or fish", ArgsUsage: "SHELL [WORD...]",
		Description: "For example, in ~/.bashrc:  source <(coney completion bash)",
		Flags:       []cli.Flag{&cli.BoolFlag{Name: "words", Hidden: true}},
		Action: func(c *cli.Context) error {
			lines := []string{completionScripts[c.Args().First()]}
			if lines[0] == "" {
				return shell.Usagef("%q is not bash, zsh or fish", c.Args().First())
			} else if c.Bool("words") && c.NArg() > 1 {
				lines = complete(newApp(), c.Args().Tail())
			}
			out := newOutput(c)
			for _, line := range lines {
				out.line(line)
			}
			return out.flush()
		},
	}
}

// complete returns the commands or flags that the last word could become.
func complete(app *cli.App, words []string) (offers []string) {
	commands, flags, last := app.Commands, app.Flags, len(words)-1
	for i := 0; i < last; i++ {
		flag, ok := shell.FindFlag(flags, strings.TrimLeft(words[i], "-")).(cli.DocGenerationFlag)
		takesValue := ok && strings.HasPrefix(words[i], "-") && flag.TakesValue()
		if takesValue {
			i++
			if i == last {
				return nil
			}
		} else if command := findCommand(commands, words[i]); command != nil {
			commands = command.Subcommands
			if len(commands) == 0 {
				flags = command.VisibleFlags()
			}
		}
	}
	for _, command := range commands {
		offers = append(offers, command.Name)
	}
	for _, flag := range flags {
		if strings.HasPrefix(words[last], "-") {
			offers = append(offers, "--"+flag.Names()[0])
		}
	}
	return slices.DeleteFunc(offers, func(offer string) bool { return !strings.HasPrefix(offer, words[last]) })
}
