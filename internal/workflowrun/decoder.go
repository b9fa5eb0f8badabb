package workflowrun

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	commonpb "go.temporal.io/api/common/v1"
	failurepb "go.temporal.io/api/failure/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"google.golang.org/protobuf/proto"
)

// Decoder decodes the payloads of a run with a Temporal client's converters. The zero value uses the defaults.
type Decoder struct {
	Namespace        string
	DataConverter    converter.DataConverter
	FailureConverter converter.FailureConverter
}

// DataConverterFor returns the data converter as the SDK configures it for one workflow.
func (d Decoder) DataConverterFor(workID string) converter.DataConverter {
	return converter.WithDataConverterSerializationContext(cmp.Or(d.DataConverter, converter.GetDefaultDataConverter()), d.newWorkflowContext(workID))
}

func (d Decoder) newWorkflowContext(workID string) converter.SerializationContext {
	return converter.WorkflowSerializationContext{Namespace: d.Namespace, WorkflowID: workID}
}

// DecodeFailure returns a failure as the SDK's error, or nil for nil.
func (d Decoder) DecodeFailure(workID string, cause *failurepb.Failure) error {
	return d.DecodeFailureIn(d.newWorkflowContext(workID), cause)
}

// DecodeFailureIn is DecodeFailure for the workflow or the activity that serializationContext names.
func (d Decoder) DecodeFailureIn(serializationContext converter.SerializationContext, cause *failurepb.Failure) error {
	if cause == nil {
		return nil
	}
	failures := d.FailureConverter
	if failures == nil {
		failures = temporal.NewDefaultFailureConverter(temporal.DefaultFailureConverterOptions{DataConverter: d.DataConverter})
	}
	// FailureToError modifies its argument, which the deliveries of one run share.
	return converter.WithFailureConverterSerializationContext(failures, serializationContext).FailureToError(proto.CloneOf(cause))
}

// DecodeMessage returns the message of one failure, without its type and its causes.
func (d Decoder) DecodeMessage(serializationContext converter.SerializationContext, cause *failurepb.Failure) string {
	if cause.GetEncodedAttributes() == nil {
		return cause.GetMessage()
	}
	return d.DecodeFailureIn(serializationContext, &failurepb.Failure{
		Message: cause.GetMessage(), EncodedAttributes: cause.GetEncodedAttributes(),
		FailureInfo: &failurepb.Failure_ApplicationFailureInfo{ApplicationFailureInfo: &failurepb.ApplicationFailureInfo{}},
	}).Error()
}

// ErrUnknownEncoding reports a payload that the data converter cannot decode.
var ErrUnknownEncoding = errors.New("set TEMPORAL_CODEC_ENDPOINT, or use the worker's data converter")

// DecodeOutput returns a workflow's result as JSON. A binary result becomes a base64 string.
func (d Decoder) DecodeOutput(workID string, result *commonpb.Payloads) (json.RawMessage, error) {
	if len(result.GetPayloads()) == 0 {
		return json.RawMessage("null"), nil
	}
	data, encoded := d.DataConverterFor(workID), result.GetPayloads()[0]
	var raw converter.RawValue
	if err := data.FromPayload(encoded, &raw); err != nil {
		return nil, fmt.Errorf("decode the result of %s: %w", workID, err)
	}
	encoding := string(raw.Payload().GetMetadata()[converter.MetadataEncoding])
	switch body := raw.Payload().GetData(); {
	case encoding == converter.MetadataEncodingNil:
		return json.RawMessage("null"), nil
	case encoding == converter.MetadataEncodingBinary, encoding == converter.MetadataEncodingProto:
		return json.Marshal(body)
	case (encoding == converter.MetadataEncodingJSON || encoding == converter.MetadataEncodingProtoJSON) && json.Valid(body):
		return body, nil
	}
	var value any
	if data.FromPayload(encoded, &value) != nil {
		return nil, fmt.Errorf("the result of %s has the encoding %q: %w", workID, encoding, ErrUnknownEncoding)
	}
	return json.Marshal(value)
}
