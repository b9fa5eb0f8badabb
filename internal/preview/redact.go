package preview

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/redact"
)

// Redactor replaces the environment's values in one string. Its methods also replace the
// credentials that no variable holds: those in the config's text, in a job, or from a login step.
type Redactor func(string) string

const (
	placeholder = "[redacted]"
	// credentialName is narrower than redact.IsSecretName, since `key` and `page_token` are common in data.
	credentialName = `(?:password|passwd|secret|authorization|(?:api|private|secret)[_-]?key|(?:access|refresh|id|auth|session|api)[_-]?token)`
)

var (
	credentialNamePattern = regexp.MustCompile(`(?i)(?:^token|` + credentialName + `)$`)
	// credentialMemberPattern matches such a member in JSON that may be truncated.
	credentialMemberPattern = regexp.MustCompile(`(?i)((?:"token|` + credentialName + `)"\s*:\s*")(?:[^"\\]|\\.)+`)
	userInfoPattern         = regexp.MustCompile(`^(\w+://)[^/?#]*@`)
	queryParameterPattern   = regexp.MustCompile(`[?&][^=&#]+=[^&#]+`)
)

// Redact returns a copy of all of value, without its secrets.
func (r Redactor) Redact(value any) any {
	switch value := normalize(value).(type) {
	case string:
		return r(value)
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = r.Redact(item)
		}
		return items
	case map[string]any:
		members := make(map[string]any, len(value))
		for name, member := range value {
			members[r(name)] = r.Redact(redactMember(name, member))
		}
		return members
	default:
		return value
	}
}

// normalize converts the types that a request has besides those of decoded JSON.
func normalize(value any) any {
	switch value := value.(type) {
	case action.Secret:
		return placeholder
	case json.Marshaler:
		data, _ := value.MarshalJSON() // a value that does not encode is shown as null
		decoded, _ := jsonvalue.DecodeStored(data)
		return decoded
	}
	return value
}

// redactMember redacts a string whose name shows that it is a credential, or a URL that may hold one.
func redactMember(name string, value any) any {
	switch text, isText := value.(string); {
	case !isText:
		return value
	case credentialNamePattern.MatchString(name):
		return placeholder
	case name == "url" || name == "base_url":
		return queryParameterPattern.ReplaceAllStringFunc(userInfoPattern.ReplaceAllString(text, "${1}"+placeholder+"@"), redactQueryParameter)
	}
	return value
}

// redactQueryParameter takes text such as &name=value. Azure's credentials are in sig and code.
func redactQueryParameter(parameter string) string {
	name, _, _ := strings.Cut(parameter[1:], "=")
	if redact.IsSecretName(name) || name == "sig" || name == "signature" || name == "code" {
		return parameter[:1] + name + "=" + placeholder
	}
	return parameter
}

func redactMembersInText(text string) string {
	return credentialMemberPattern.ReplaceAllString(text, "${1}"+placeholder)
}
