package stepkind

import (
	"context"
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/sqsflow/sqsflow/internal/expr"
)

// chatRequest is a chat call and what is expected of its response.
type chatRequest struct {
	model       string
	messages    []any
	params      map[string]any
	expectsJSON bool
	schema      *jsonschema.Schema
	// schemaValue is the value from which schema was compiled.
	schemaValue any
	// schemaToSend is nil without a schema, and if params has its own response_format.
	schemaToSend map[string]any
	// toolNames is nil for a step without `tools`, and tools also if that list is empty.
	tools              any
	toolNames          map[string]bool
	keepsTruncatedText bool
	rules              statusRules
}

func (spec *llmSpec) evalRequest(ctx context.Context, c *call) *chatRequest {
	chat := &chatRequest{model: c.eval(ctx, spec.model.Text), messages: spec.evalMessages(ctx, c), schema: spec.staticSchema}
	chat.rules, chat.keepsTruncatedText = spec.buildStatusRules(), spec.keepsTruncatedText
	if spec.tools != nil {
		spec.evalTools(ctx, c, chat)
	}
	if spec.schema != nil {
		chat.schemaValue = c.eval(ctx, spec.schema.Eval)
		if chat.schema == nil {
			var err error
			if chat.schema, err = compileSchema(chat.schemaValue); err != nil {
				c.rejectValue("the schema is not valid: %s", excerptHead(err.Error()))
			}
		}
		chat.schemaToSend, _ = chat.schemaValue.(map[string]any)
	}
	if spec.params != nil {
		chat.params, _ = orderProperties(c.evalMap(ctx, spec.params, "params"), spec.params).(map[string]any)
		_, setsModel := chat.params["model"]
		_, setsMessages := chat.params["messages"]
		if setsModel || setsMessages || chat.params["stream"] == true {
			c.rejectValue("params may not set model, messages or stream")
		}
		if _, setsFormat := chat.params["response_format"]; setsFormat {
			chat.schemaToSend = nil
		}
	}
	format, _ := chat.params["response_format"].(map[string]any)
	chat.expectsJSON = chat.schema != nil || format["type"] == "json_object" || format["type"] == "json_schema"
	return chat
}

func (spec *llmSpec) evalMessages(ctx context.Context, c *call) (messages []any) {
	if spec.system != nil {
		messages = append(messages, map[string]any{"role": "system", "content": c.eval(ctx, spec.system.Text)})
	}
	if spec.prompt != nil {
		return append(messages, map[string]any{"role": "user", "content": c.eval(ctx, spec.prompt.Text)})
	}
	value := c.eval(ctx, spec.messages.Eval)
	list, _ := value.([]any)
	if len(list) == 0 {
		c.rejectValue("messages must give a list of one message or more, not %s", excerptValue(value))
	}
	return append(messages, list...)
}

func (spec *llmSpec) encodeRequest(c *call, chat *chatRequest, form requestForm) []byte {
	fields := map[string]any{"model": chat.model, "messages": chat.messages, "tools": chat.tools}
	if form.isStream {
		fields["stream"], fields["stream_options"] = true, map[string]any{"include_usage": true}
	}
	if chat.schemaToSend != nil {
		fields["response_format"] = buildResponseFormat(form.schemaMode, chat.schemaToSend, spec.orderSchema)
		if form.schemaMode != modeJSONSchema {
			instruction := "Respond with only one JSON value, which must conform to this JSON Schema: " + string(c.encodeRequestValue(spec.orderSchema(chat.schemaToSend)))
			fields["messages"] = addSystemText(chat.messages, instruction)
		}
	}
	maps.Copy(fields, chat.params)
	maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
	return c.encodeRequestValue(fields)
}

func (spec *llmSpec) orderSchema(schema any) any {
	if spec.schema.Shape() == expr.ShapeProgram {
		return orderPropertiesByRequired(schema)
	}
	return orderProperties(schema, spec.schema)
}

// addSystemText extends a leading system message, since many chat templates allow only one.
func addSystemText(messages []any, text string) []any {
	first, _ := messages[0].(map[string]any)
	if existing, isText := first["content"].(string); isText && first["role"] == "system" {
		text, messages = existing+"\n\n"+text, messages[1:]
	}
	return slices.Concat([]any{map[string]any{"role": "system", "content": text}}, messages)
}
