package cli

import (
	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/pipeline"
)

func newSchemaCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of the config",
		Long: `Print the JSON Schema of sqsflow.yaml, with which an editor completes and checks field names.
It describes this release, so write it again after an upgrade. 'sqsflow check --offline'
checks more: expressions, references to names, and combinations of fields.`,
		Example: `  sqsflow schema > sqsflow.schema.json

  # The first line of sqsflow.yaml:
  # yaml-language-server: $schema=sqsflow.schema.json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			_, err := a.Stdout.Write(pipeline.GenerateSchema())
			return err
		},
	}
	addJSONFlag(cmd) // the output is JSON either way
	return cmd
}
