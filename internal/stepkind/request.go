package stepkind

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
)

// reportRequest passes an evaluated request to the hooks of ctx, unless c.err is set. It leaves a hook's error in c.
// A field that is nil or an empty string is omitted. objects are those that the call reads or uploads.
func (c *call) reportRequest(ctx context.Context, kind string, fields map[string]any, objects ...objectRef) {
	if c.err != nil {
		return
	}
	maps.DeleteFunc(fields, func(name string, value any) bool {
		return (value == nil || value == "") && name != "body" && name != "with"
	})
	c.err = action.ReportRequest(ctx, &action.Request{Kind: kind, IdempotencyKey: c.Scope.IdempotencyKey, Fields: fields, Identify: func(ctx context.Context) (parts []string, _ error) {
		probe := &call{Invocation: c.Invocation, Clients: c.Clients}
		if c.auth != nil {
			parts = append(parts, c.auth.identify(ctx, probe))
		}
		for _, ref := range slices.Concat(objects, c.presignedObjects) {
			parts = append(parts, probe.statObject(ctx, ref).etag)
		}
		return parts, probe.err
	}})
}

// evalWith evaluates and encodes the `with` field, and reports the request that consists of it and fields. Its error is c.err.
func (c *call) evalWith(ctx context.Context, with *expr.Template, kind string, fields map[string]any) (json.RawMessage, error) {
	fields["with"] = c.eval(ctx, with.Eval)
	data := c.encodeRequestValue(fields["with"])
	c.reportRequest(ctx, kind, fields)
	return data, c.err
}

// describeValues returns a request's field for the configured headers or variables, or nil if there are none.
func describeValues(configured map[string]*expr.Template, getValue func(name string) string, isSecret func(name string) bool) any {
	if len(configured) == 0 {
		return nil
	}
	values := make(map[string]any, len(configured))
	for name := range configured {
		if values[name] = getValue(name); isSecret(name) {
			values[name] = action.Secret(getValue(name))
		}
	}
	return values
}

// reportModelRequest adds the fields that llm and embed share to fields, and reports the request.
func (spec *modelEndpoint) reportModelRequest(ctx context.Context, c *call, client modelClient, kind string, fields map[string]any) {
	fields["provider"], fields["base_url"] = "openai", strings.TrimPrefix(client.base.String(), "//")
	if spec.isBedrock {
		fields["provider"] = "bedrock"
	}
	if fields["headers"] = describeHeaders(spec.headers, client.header); spec.apiKey != nil {
		fields["api_key"] = action.Secret(strings.TrimPrefix(client.header.Get("Authorization"), "Bearer "))
	}
	if spec.params == nil {
		delete(fields, "params")
	}
	c.reportRequest(ctx, kind, fields)
}

func describeHeaders(configured map[string]*expr.Template, header http.Header) any {
	return describeValues(configured, header.Get, isCredentialHeader)
}

// reportChatRequest reports chat under the fields that the config uses.
func (spec *llmSpec) reportChatRequest(ctx context.Context, client modelClient, chat *chatRequest) {
	if client.call.err != nil {
		return
	}
	fields, messages := map[string]any{"model": chat.model, "schema": chat.schemaValue, "tools": chat.tools, "params": chat.params}, chat.messages
	if spec.system != nil {
		fields["system"], messages = messages[0].(map[string]any)["content"], messages[1:]
	}
	if spec.prompt != nil {
		fields["prompt"] = messages[0].(map[string]any)["content"]
	} else {
		fields["messages"] = messages
	}
	spec.reportModelRequest(ctx, client.call, client, "llm", fields)
}

// reportEmbedRequest reports the call's own texts, whatever batch they are sent in. request is nil if c.err is set.
func (spec *embedSpec) reportEmbedRequest(ctx context.Context, c *call, request *embedRequest, texts []string, isList bool) {
	if c.err != nil {
		return
	}
	items := make([]any, len(texts))
	for i, text := range texts {
		items[i] = text
	}
	fields := map[string]any{"model": request.model, "params": request.params, "input": items}
	if !isList {
		fields["input"] = items[0]
	}
	spec.reportModelRequest(ctx, c, request.client, "embed", fields)
}
