package soak

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

const upgradeFaultName = "upgrade"

// release is a program and its config.
type release struct {
	// program is nil for that of the harness.
	program    harness.Program
	configPath string
}

// writeRelease writes the next release's config. Concurrent callers must hold deployLock.
func (r *runner) writeRelease(program harness.Program, kinds []kind) (release, error) {
	r.releaseCount++
	path := filepath.Join(r.harness.Dir, fmt.Sprintf("release-%d.yaml", r.releaseCount))
	return release{program, path}, os.WriteFile(path, []byte(r.harness.Expand(formatConfig(kinds, r.releaseCount))), 0o600)
}

// deployRelease replaces one process at a time, workers before bridges, with the current program and an edited config.
func (r *runner) deployRelease(ctx context.Context) error {
	r.deployLock.Lock()
	defer r.deployLock.Unlock()
	next, err := r.writeRelease(nil, allKinds)
	for _, n := range slices.Backward(r.nodes) {
		if err == nil {
			err = n.replaceRelease(ctx, next)
		}
	}
	return err
}

func (n *node) replaceRelease(ctx context.Context, next release) error {
	n.faultLock.Lock()
	defer n.faultLock.Unlock()
	n.release = next
	return n.terminateProcess(ctx, 0)
}

// countUpgradeRounds returns the number of rounds that end with an upgrade, which begins after half of them.
func (o Options) countUpgradeRounds() int {
	if o.OldProgram == nil {
		return 0
	}
	return 2 * max(o.FaultCount/10, 1)
}
