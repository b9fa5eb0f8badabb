package pipeline_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/pipeline"
)

func TestInvalidPriorityOrTenantIsReportedWithItsLine(t *testing.T) {
	for field, expected := range map[string]string{
		"priority: 0":           "priority cannot be 0",
		"priority: 6":           "priority cannot be 6",
		"priority: high":        "priority cannot be high",
		"priority: [1]":         "priority ",
		"priority: ${ .steps }": "priority reads .steps",
		`tenant: ""`:            "tenant ",
		"tenant: [a]":           "tenant must be text",
		"tenant: ${ now }":      "tenant uses now",
	} {
		_, err := parseJobControl(field, oneJQStep)
		assert.ErrorContains(t, err, "f:6: "+expected)
	}
}

func TestIdentifyEvaluatesPriorityAndTenant(t *testing.T) {
	identify := func(field, value string) (pipeline.Work, error) {
		cfg, err := parseJobControl(field, "workflow: {type: T, task_queue: own}")
		require.NoError(t, err)
		return cfg.Identify(t.Context(), cfg.Queues[0], json.RawMessage(`{"id":1,"v":`+value+`}`), pipeline.Message{})
	}
	const priority, tenant = "priority: ${ .input.v }", "tenant: ${ .input.v }"
	for _, c := range []struct {
		field, value string
		expected     fairqueue.Class
	}{
		{"priority: 5", "0", fairqueue.Class{Priority: 5}}, {priority, "1", fairqueue.Class{Priority: 1}},
		{priority, "2.0", fairqueue.Class{Priority: 2}}, {priority, `"4"`, fairqueue.Class{Priority: 4}}, {priority, "null", fairqueue.Class{}},
		{"tenant: acme", "0", fairqueue.Class{Tenant: "acme"}}, {tenant, `"é a"`, fairqueue.Class{Tenant: "é a"}}, {tenant, "7", fairqueue.Class{Tenant: "7"}},
	} {
		work, err := identify(c.field, c.value)
		require.NoError(t, err)
		assert.Equal(t, c.expected, work.Class)
	}
	for _, value := range []string{"0", "6", "1.5", "1e300", `"high"`, `"NaN"`, "true", "[1]"} {
		_, err := identify(priority, value)
		assert.ErrorContains(t, err, "bad_input: priority: must be a whole number from 1 to 5", value)
	}
	for _, value := range []string{"null", `""`, `"` + strings.Repeat("x", 257) + `"`} {
		_, err := identify(tenant, value)
		assert.ErrorContains(t, err, "bad_input: tenant: ", value)
	}
}
