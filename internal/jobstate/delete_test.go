package jobstate

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRemoveJobKeepsOtherJobsInLock(t *testing.T) {
	newHolder := func(version string) LockHolder {
		return LockHolder{Job: Job{WorkID: "p." + version}, Version: Version(version)}
	}
	lock := &Lock{Latest: &VersionedJob{"p.3", Version("3")}, Holder: new(newHolder("3")), PendingUndos: []LockHolder{newHolder("1"), newHolder("2")}}
	lock.RemoveJob("p.other")
	require.Equal(t, "p.3", lock.Holder.Job.WorkID)

	lock.RemoveJob("p.3")
	require.Equal(t, &VersionedJob{"p.2", Version("2")}, lock.Latest)
	require.Equal(t, []LockHolder{newHolder("1"), newHolder("2")}, lock.ListPredecessors(newHolder("4")))

	lock.RemoveJob("p.1")
	require.False(t, lock.IsEmpty())
	lock.RemoveJob("p.2")
	require.True(t, lock.IsEmpty())
}
