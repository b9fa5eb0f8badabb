package jobstate

// IsolationEndKey is the key of the Timestamp at which an attempt that ran in isolation ended.
func IsolationEndKey(attemptID string) string {
	return ".sqsflow/isolation/" + hashKey(attemptID) + ".json"
}
