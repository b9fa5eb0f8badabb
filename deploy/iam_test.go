package deploy

import (
	"cmp"
	"go/ast"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	producerPolicy = "ProducerPolicy"
	consumerPolicy = "ConsumerPolicy"
	operatorPolicy = "OperatorPolicy"
	setupPolicy    = "SetupPolicy"
)

// policiesByPathPrefix gives the policies that code runs under. The first matching prefix wins.
var policiesByPathPrefix = []struct {
	prefix   string
	policies []string
}{
	{"internal/ops/provision/", []string{setupPolicy}},
	{"internal/sqsx/queue.go", []string{producerPolicy, consumerPolicy, operatorPolicy, setupPolicy}},
	{"internal/router/", []string{consumerPolicy}},
	{"internal/ops/preflight/", []string{consumerPolicy}},
	{"internal/ops/submit/", []string{producerPolicy, operatorPolicy}},
	{"internal/ops/dlq/", []string{operatorPolicy}},
	{"internal/ops/deletion/", []string{operatorPolicy}},
	{"internal/", []string{consumerPolicy, operatorPolicy}},
	{"results/", []string{consumerPolicy, operatorPolicy}},
	{"cli/submit", []string{producerPolicy, operatorPolicy}},
	{"cli/result", []string{producerPolicy, operatorPolicy}},
	{"cli/", []string{operatorPolicy}},
	{"", []string{consumerPolicy}},
}

// actionByOperation gives the IAM action for the calls that have none of their own name.
var actionByOperation = map[string]string{
	"sqs:ChangeMessageVisibilityBatch": "sqs:ChangeMessageVisibility",
	"sqs:DeleteMessageBatch":           "sqs:DeleteMessage",
	"sqs:SendMessageBatch":             "sqs:SendMessage",
	"s3:DeleteObjects":                 "s3:DeleteObjectVersion", // each entry names a version
	"s3:ListObjectVersions":            "s3:ListBucketVersions",
	"s3:HeadBucket":                    "s3:ListBucket",
	"s3:HeadObject":                    "s3:GetObject",
	"s3:ListObjectsV2":                 "s3:ListBucket",
}

// collectNeededActions maps each policy to the actions that its code needs, and each
// of those to a file that needs it. A call is known by its input type.
func collectNeededActions(t *testing.T) map[string]map[string]string {
	t.Helper()
	needed := map[string]map[string]string{producerPolicy: {}, consumerPolicy: {}, operatorPolicy: {}, setupPolicy: {}}
	inspectProductionCode(t, func(file string, node ast.Node) {
		selector, ok := node.(*ast.SelectorExpr)
		if !ok {
			return
		}
		service, ok := selector.X.(*ast.Ident)
		operation, isInput := strings.CutSuffix(selector.Sel.Name, "Input")
		if !ok || !isInput || service.Name != "sqs" && service.Name != "s3" {
			return
		}
		call := service.Name + ":" + operation
		for _, code := range policiesByPathPrefix {
			if strings.HasPrefix(file, code.prefix) {
				for _, policy := range code.policies {
					needed[policy][cmp.Or(actionByOperation[call], call)] = file
				}
				return
			}
		}
	})
	// A producer runs only the sending and reading halves of code that it shares.
	needed[producerPolicy]["sqs:SendMessage"] = "submit"
	needed[producerPolicy]["s3:GetObject"] = "submit --wait"
	needed[producerPolicy]["s3:ListBucket"] = "submit --wait"
	return needed
}

// readGrantedActions returns the actions that a policy allows whatever the stack's parameters.
func readGrantedActions(t *testing.T, policy string) []string {
	t.Helper()
	var template struct {
		Resources map[string]struct {
			Properties struct {
				PolicyDocument struct {
					Statement []any `yaml:"Statement"`
				} `yaml:"PolicyDocument"`
			} `yaml:"Properties"`
		} `yaml:"Resources"`
	}
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, "deploy/cloudformation.yaml")), &template))
	var granted []string
	for _, item := range template.Resources[policy].Properties.PolicyDocument.Statement {
		if statement, unconditional := item.(map[string]any); unconditional && statement["Effect"] == "Allow" {
			for _, action := range statement["Action"].([]any) {
				granted = append(granted, action.(string))
			}
		}
	}
	return granted
}

func TestPoliciesAllowEveryCallAndNoOther(t *testing.T) {
	t.Parallel()
	for policy, needed := range collectNeededActions(t) {
		granted := readGrantedActions(t, policy)
		for action, file := range needed {
			assert.Contains(t, granted, action, "%s lacks an action that %s needs", policy, file)
		}
		for _, action := range slices.DeleteFunc(granted, func(a string) bool { return strings.HasPrefix(a, "kms:") }) {
			assert.Contains(t, needed, action, "%s allows an action that no code needs", policy)
		}
	}
}
