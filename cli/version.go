package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/temporal"
)

const modulePath = "github.com/sqsflow/sqsflow"

func newVersionCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Example: "  sqsflow version --json", Args: cobra.NoArgs}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		if *asJSON {
			return a.PrintJSON(map[string]string{"version": readBuildVersion(), "go": runtime.Version(), "temporal_sdk": temporal.SDKVersion})
		}
		_, err := fmt.Fprintf(a.Stdout, "sqsflow %s (%s, Temporal SDK %s)\n", readBuildVersion(), runtime.Version(), temporal.SDKVersion)
		return err
	}
	return cmd
}

// readBuildVersion returns this module's version, also when another module is the main one.
func readBuildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if module.Path == modulePath && module.Version != "" {
				return module.Version
			}
		}
	}
	return "(devel)"
}
