package recordstore_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/converter"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/objectstore"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/results"
)

func newMemoryStore(dataConverter converter.DataConverter) (*recordstore.Store, *objectstore.Store) {
	objects := objectstore.NewMemory()
	return recordstore.New((*results.Store)(objectstore.NewHandle(objects)), dataConverter), objects
}

// writeLinkedList stores path's outcome as a link to the outcomes of its items, and writes the first storedCount of those.
func writeLinkedList(t *testing.T, store *recordstore.Store, itemBytes, storedCount int) json.RawMessage {
	t.Helper()
	var (
		parts []json.RawMessage
		keys  []string
	)
	for i := range 3 {
		parts, keys = append(parts, fmt.Appendf(nil, `"%d<é%s"`, i, strings.Repeat("x", itemBytes))), append(keys, path.WithItem(i).Key(jobstate.RecordOutcome))
		if i < storedCount {
			writeRecord(t, store, keys[i], &jobstate.Outcome{Output: parts[i]})
		}
	}
	list := jsonvalue.JoinList(parts)
	writeRecord(t, store, path.Key(jobstate.RecordOutcome), &jobstate.Outcome{Status: results.StatusOK, Run: "r", Link: jobstate.NewListLink(list, keys), Output: list})
	return list
}

func TestLinkedRecordsReadAsTheirValues(t *testing.T) {
	t.Parallel()
	zlib := converter.NewCodecDataConverter(converter.GetDefaultDataConverter(), converter.NewZlibCodec(converter.ZlibCodecOptions{AlwaysEncode: true}))
	for _, dataConverter := range []converter.DataConverter{nil, zlib} {
		store, _ := newMemoryStore(dataConverter)
		list := writeLinkedList(t, store, 5000, 3)
		state, err := store.ReadStepState(t.Context(), path, jobstate.RecordOutcome)
		require.NoError(t, err)
		require.Equal(t, string(list), string(state.Outcome.Output))

		preview, err := store.ReadOutcomePreview(t.Context(), path)
		require.NoError(t, err)
		require.Equal(t, []any{results.StatusOK, "r", string(list[:240]) + "…"}, []any{preview.Status, preview.Run, preview.Preview})

		link := jobstate.FindLink(list, jobstate.StoredValue{Key: path.Key(jobstate.RecordOutcome), Value: list})
		result := &results.Result{Output: list}
		writeRecord(t, store, jobstate.DecisionKey(path.WorkID, 0), &jobstate.Decision{Commit: result, Link: link})
		require.Equal(t, string(list), string(result.Output), "the caller's result is unchanged")
		decision, err := store.Decide(t.Context(), path.WorkID, 0, &jobstate.Decision{})
		require.NoError(t, err)
		require.Equal(t, string(list), string(decision.Commit.Output))

		input, inputKey := fmt.Appendf(nil, `{"id":1,"pages":%s}`, list), jobstate.InputKey(path.WorkID, path.Digest)
		writeRecord(t, store, inputKey, &jobstate.Input{Input: input})
		link = jobstate.FindLink(list, jobstate.StoredValue{Key: inputKey, Value: input})
		require.Positive(t, link.Offset)
		writeRecord(t, store, path.Key(jobstate.RecordItems), &jobstate.Items{Items: list, Link: link})
		items, err := store.ReadRecord[jobstate.Items](t.Context(), path.Key(jobstate.RecordItems))
		require.NoError(t, err)
		require.Equal(t, string(list), string(items.Items))
	}
}

func TestLinkedRecordIsSmallAndUnreadableByEarlierReleases(t *testing.T) {
	t.Parallel()
	store, objects := newMemoryStore(nil)
	writeLinkedList(t, store, 100_000, 3)
	data, _, err := objects.Get(t.Context(), path.Key(jobstate.RecordOutcome), objectstore.NoLimit)
	require.NoError(t, err)
	require.Less(t, len(data), 1000)
	require.Error(t, json.Unmarshal(data, new(jobstate.Outcome)), "it must not take the preview for the output")
}

func TestLinkToRemovedOrReplacedRecordIsAnError(t *testing.T) {
	t.Parallel()
	store, _ := newMemoryStore(nil)
	writeLinkedList(t, store, 5000, 2)
	_, err := store.ReadStepState(t.Context(), path, jobstate.RecordOutcome)
	require.ErrorIs(t, err, results.ErrNotFound)

	writeRecord(t, store, path.WithItem(2).Key(jobstate.RecordOutcome), &jobstate.Outcome{Output: json.RawMessage("1")})
	_, err = store.ReadOutcome(t.Context(), path)
	require.ErrorContains(t, err, "has been replaced")
}

func TestLinkedListIsAdmittedByItsWholeSize(t *testing.T) {
	t.Parallel()
	store, _ := newMemoryStore(nil)
	writeLinkedList(t, store, 200_000, 3)
	ctx, reservation := memory.NewBudget(2 << 20).NewReservation(t.Context())
	defer reservation.Release()
	_, err := store.ReadOutcome(ctx, path.WithItem(0))
	require.NoError(t, err)
	_, err = store.ReadOutcome(ctx, path)
	require.ErrorIs(t, err, memory.ErrTooLarge)
}

func TestPassedOnValueLinksToItsOriginal(t *testing.T) {
	t.Parallel()
	store, _ := newMemoryStore(nil)
	outcome := &jobstate.Outcome{Output: json.RawMessage(strings.Repeat("1", 20_000))}
	for i := range 4 {
		key := path.WithIteration(i).Key(jobstate.RecordOutcome)
		writeRecord(t, store, key, outcome)
		stored, err := store.ReadOutcome(t.Context(), path.WithIteration(i))
		require.NoError(t, err)
		outcome.Link = jobstate.FindLink(outcome.Output, jobstate.StoredValue{Key: key, Value: stored.Output, Link: stored.Link})
		require.Equal(t, path.WithIteration(0).Key(jobstate.RecordOutcome), outcome.Link.ResolveKey(key, 0))
	}
}

func TestSmallValuesAndSmallPartsAreNotLinked(t *testing.T) {
	t.Parallel()
	large := json.RawMessage(strings.Repeat("1", 20_000))
	require.Nil(t, jobstate.FindLink(large[:jobstate.InlineBytes], jobstate.StoredValue{Key: "p.1/a", Value: large[:jobstate.InlineBytes]}))
	require.Nil(t, jobstate.FindLink(large[:9_000], jobstate.StoredValue{Key: "p.1/a", Value: large}))
	require.Nil(t, jobstate.NewListLink(large, make([]string, 100)))
}
