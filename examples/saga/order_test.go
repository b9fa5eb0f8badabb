package main

import (
	"errors"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/testsuite"

	"github.com/sqsflow/sqsflow/activities"
	"github.com/sqsflow/sqsflow/internal/dev/fakeservices"
	"github.com/sqsflow/sqsflow/results"
	"github.com/sqsflow/sqsflow/sqsflowtest"
	"github.com/sqsflow/sqsflow/workflows"
)

func startShop(t *testing.T) *fakeservices.Services {
	shop := fakeservices.New(0)
	server := httptest.NewServer(shop)
	t.Cleanup(server.Close)
	t.Setenv("SHOP_URL", server.URL)
	return shop
}

func runOrder(t *testing.T, store *results.Store, input Order) error {
	env := new(testsuite.WorkflowTestSuite).NewTestWorkflowEnvironment()
	require.NoError(t, workflows.Register(env, store, order, charge, ship))
	env.ExecuteWorkflow(order.Name(), input)
	return env.GetWorkflowError()
}

func TestUndeliverableOrderIsRefunded(t *testing.T) {
	shop := startShop(t)
	err := runOrder(t, results.NewMemoryStore(), Order{ID: 1002, Cents: 5800, Country: "AQ"})
	require.ErrorContains(t, err, "no carrier delivers to AQ")
	require.Equal(t, 1, shop.Calls()["POST /charges/{id}/refund"])
	require.Zero(t, shop.Totals())
}

func TestRepeatedOrderIsChargedOnce(t *testing.T) {
	shop, store := startShop(t), results.NewMemoryStore()
	for range 2 {
		require.NoError(t, runOrder(t, store, Order{ID: 1001, Cents: 3900, Country: "DE"}))
	}
	require.Equal(t, map[string]int{"POST /charges": 1, "POST /shipments": 1}, shop.Calls())
}

func TestFailedShipmentUndoesCharge(t *testing.T) {
	stubs := map[string][]sqsflowtest.Stub{
		"charge":      {{Output: Payment{ID: "ch_1"}}},
		"ship":        {{Err: activities.WithReason(errors.New("no carrier"), "undeliverable")}},
		"undo charge": {{}},
	}
	result := sqsflowtest.RunWorkflow(t, order, Order{ID: 7}, sqsflowtest.Options{Stubs: stubs}, charge, ship)
	require.Equal(t, "undeliverable", result.Failure.Reason)
	require.Equal(t, []string{"charge"}, result.Undone)
}
