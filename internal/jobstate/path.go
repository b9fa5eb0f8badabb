package jobstate

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// StepPath addresses one generation of a step, or of something nested in a step, such as an
// item. Its S3 prefix is a chain of "<label>/g<generation>/" pairs. It is comparable.
type StepPath struct {
	WorkID string
	// Digest is the job's input digest. Only its first 32 characters are significant.
	Digest string
	// Step is the top-level step.
	Step string
	// Generation belongs to the last label of the chain.
	Generation int
	// nested is the chain between the top-level label and Generation, such as "/g2/7".
	nested string
}

// Generations maps step names to generations.
type Generations map[string]int

// undoLabel holds the claims of a path's undo. A dot keeps a label apart from steps and items.
const undoLabel = "undo.call"

// WithLabel returns the first generation of the path nested in p under label.
func (p StepPath) WithLabel(label string) StepPath {
	p.nested, p.Generation = p.nested+"/g"+strconv.Itoa(p.Generation)+"/"+label, 0
	return p
}

// WithItem returns the first generation of an item of p's list.
func (p StepPath) WithItem(index int) StepPath { return p.WithLabel(strconv.Itoa(index)) }

// WithUndo returns the path under which the calls of p's undo are claimed.
func (p StepPath) WithUndo() StepPath { return p.WithLabel(undoLabel) }

// WithGeneration returns another generation of the same step or item.
func (p StepPath) WithGeneration(generation int) StepPath {
	p.Generation = generation
	return p
}

// Next returns the generation after p's.
func (p StepPath) Next() StepPath { return p.WithGeneration(p.Generation + 1) }

// split returns the enclosing path and the last label. For a top-level step it returns p and "".
func (p StepPath) split() (parent StepPath, label string) {
	rest, label, ok := strings.CutLast(p.nested, "/")
	if !ok {
		return p, ""
	}
	var generation string
	p.nested, generation, _ = strings.CutLast(rest, "/g")
	p.Generation, _ = strconv.Atoi(generation) // written by WithLabel
	return p, label
}

// TopLevel returns the generation of the top-level step that contains p, or is p.
func (p StepPath) TopLevel() StepPath {
	for p.nested != "" {
		p, _ = p.split()
	}
	return p
}

// Index returns the item's index, or nil if p is not an item.
func (p StepPath) Index() *int {
	_, label := p.split()
	if index, err := strconv.Atoi(label); err == nil {
		return &index
	}
	return nil
}

// IdempotencyKey identifies p's call to the downstream. earlier has the generation of each step
// that p needs: once one of those has run again, the request differs and so must the key.
func (p StepPath) IdempotencyKey(earlier Generations) string {
	var call strings.Builder
	call.WriteString(p.Prefix())
	for _, step := range slices.Sorted(maps.Keys(earlier)) {
		if earlier[step] > 0 {
			fmt.Fprintf(&call, " %s=%d", step, earlier[step])
		}
	}
	return hashKey(call.String())
}

// UndoKey identifies the call that undoes p's.
func (p StepPath) UndoKey() string { return hashKey(p.Prefix() + "undo") }

// PollKey is the idempotency key of a repeated poll. Each needs its own,
// or a downstream that honours keys would replay "pending" for ever.
func PollKey(idempotencyKey, run string, iteration int) string {
	if iteration == 0 {
		return idempotencyKey
	}
	return hashKey(fmt.Sprintf("%s poll %s %d", idempotencyKey, run, iteration))
}

func hashKey(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// pathJSON is the form of a StepPath in histories and evidence.
type pathJSON struct {
	WorkID     string `json:"work_id"`
	Digest     string `json:"digest"`
	Step       string `json:"step"`
	Generation int    `json:"generation,omitzero"`
	// Item is set for an item of a top-level step, and Nested for any other nested path.
	Item struct {
		// Position is the index plus one.
		Position int `json:"position"`
		List     int `json:"list,omitzero"`
	} `json:"item,omitzero"`
	Nested string `json:"nested,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (p StepPath) MarshalJSON() ([]byte, error) {
	j := pathJSON{WorkID: p.WorkID, Digest: p.Digest, Step: p.Step, Generation: p.Generation, Nested: p.nested}
	if parent, _ := p.split(); parent.nested == "" && p.Index() != nil {
		j.Item.Position, j.Item.List, j.Nested = *p.Index()+1, parent.Generation, ""
	}
	return json.Marshal(j)
}

// UnmarshalJSON shortens the digest, so that the path equals one from a listing.
func (p *StepPath) UnmarshalJSON(data []byte) error {
	var j pathJSON
	err := json.Unmarshal(data, &j)
	if j.Nested != "" && !strings.HasPrefix(j.Nested, "/g") {
		return fmt.Errorf("a step path's nested must start with /g, got %.100q", j.Nested)
	}
	*p = StepPath{WorkID: j.WorkID, Digest: shortenDigest(j.Digest), Step: j.Step, Generation: j.Item.List, nested: j.Nested}
	if j.Item.Position > 0 {
		*p = p.WithItem(j.Item.Position - 1)
	}
	p.Generation = j.Generation
	return err
}
