package pipeline

import (
	"fmt"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

// cacheSettings is the `cache_ttl` of one of a step's alternatives. ttl is 0 if its outputs are not cached.
type cacheSettings struct {
	ttl time.Duration
	// outputForm has the fields that are not sent, but decide what output a response gives.
	outputForm string
}

// parseCache follows the parsing of every other field of the step.
func parseCache(s yamlfield.Section, step *Step) {
	f := s.Get("cache_ttl")
	ttl := f.Duration(0, time.Second)
	if ttl == 0 {
		return
	}
	definition := s.Definition()
	fallbacks, _ := definition["fallback"].([]any)
	definitions, alternatives := append([]any{definition}, fallbacks...), append([]*Step{step}, step.Fallback...)
	for i, alternative := range alternatives {
		section, _ := definitions[i].(map[string]any)
		fields, _ := section[alternative.Kind].(map[string]any)
		if alternative.Kind != KindJQ && alternative.spec.Wait == "" && fields["put"] == nil {
			alternative.cache = cacheSettings{ttl, fmt.Sprintln(fields["full_response"], fields["ok"], fields["on_truncation"], fields["tools"] != nil)}
		}
	}
	switch {
	case step.Kind == KindBlock:
		f.Report("cannot be used on a block, which makes no call of its own", "move it to one of the block's steps")
	case step.cache.ttl == 0 && step.Kind == "s3":
		f.Report("cannot be used with put, since a cache hit would write nothing", "remove it")
	case step.cache.ttl == 0:
		f.Report(fmt.Sprintf("cannot be used with %s, which makes no call", step.Kind), "remove it")
	case step.hasUndo():
		f.Report("cannot be used with undo, since one job would undo an effect that others share", "remove one of them")
	case step.Poll != nil:
		f.Report("cannot be used with poll, which needs a new response each time", "remove it, or move it to a later step")
	case step.Repeat != nil:
		f.Report("cannot be used with repeat, which needs a new response each time", "remove it, or repeat a block and put it on one of the block's steps")
	case step.Pivot:
		f.Report("cannot be used with pivot, since each job must make its own call", "remove one of them")
	case slices.ContainsFunc(alternatives, func(s *Step) bool { return s.Retry.FailUnknown }):
		f.Report("cannot be used with `unknown: fail`, which is for a call with an effect that each job must have", "remove one of them")
	}
}
