package stepkind

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/results"
)

// s3Spec reads an object.
type s3Spec struct {
	object       *expr.Template
	outputFormat string
}

// parseS3 accepts a reference, a map with object or put, or a map with the members of a reference.
func parseS3(f yamlfield.Field, access yamlfield.Access) Spec {
	s := f.SectionOrShorthand("object", "bucket", "key", "version", "etag", "as", "put", "body")
	if s.Get("put").IsSet() {
		return parseS3Put(s, access)
	} else if s.Get("body").IsSet() {
		s.Get("body").Report("has no destination", "name the object to write in put")
	}
	spec := &s3Spec{outputFormat: s.Get("as").Enum("auto", "json", "text", "reference"), object: parseReference(s.Get("object"), access)}
	var names []string
	var members []*expr.Template
	for _, name := range []string{"bucket", "key", "version", "etag"} {
		if field, ok := s.GetOneOf("object", name); ok && spec.object == nil {
			names, members = append(names, name), append(members, field.TextTemplate(access))
		}
	}
	if spec.object == nil {
		s.Get("bucket").Require("my-bucket")
		s.Get("key").Require("${ .input.key }")
		spec.object = expr.NewMap(names, members)
	}
	return Spec{NoSideEffects: true, IsDownload: true, findDownstream: findOwnDownstream, execute: spec.execute}
}

func (spec *s3Spec) execute(ctx context.Context, c *call) (action.Output, error) {
	output, err := spec.readObject(ctx, c)
	if _, isMissing := errors.AsType[missingObjectError](err); isMissing && c.IsPoll {
		return action.Output{JSON: json.RawMessage("null"), IsPending: true}, nil
	}
	return output, err
}

func (spec *s3Spec) readObject(ctx context.Context, c *call) (action.Output, error) {
	ref := c.resolveObjectRef(c.eval(ctx, spec.object.Eval), spec.object)
	c.reportRequest(ctx, "s3", map[string]any{"object": ref.String(), "version": ref.version, "etag": ref.etag, "content_type": ref.contentType, "as": spec.outputFormat}, ref)
	if spec.outputFormat == "reference" {
		ref = c.statObject(ctx, ref)
	}
	switch {
	case c.err != nil:
		return action.Output{}, c.err
	case spec.outputFormat == "reference":
		return ref.toOutput()
	}

	object, err := c.getObject(ctx, ref)
	if err != nil {
		return action.Output{}, err
	}
	defer object.Body.Close()
	ref = ref.withMetadata(object.ETag, object.ContentLength, object.ContentType, object.ContentEncoding)
	format := parseContentType(ref.contentType)
	switch {
	case spec.outputFormat == "json":
		format.class = mediaJSON
	case spec.outputFormat == "text":
		format.class = mediaText
	case format.class == mediaBytes:
		return ref.toOutput()
	}

	output, err := format.readValue(ctx, content{object.Body, ref.size, ref.compression})
	switch _, isContent := errors.AsType[contentError](err); {
	case err == nil:
		return action.Output{JSON: output}, nil
	case findLimitReason(err) != "":
		return action.Output{}, failure.New(results.ReasonTooLarge, "%s is too large: %v; pass it on with `as: reference`", ref, err)
	case isContent:
		return action.Output{}, failure.New(results.ReasonRefused, "%s cannot be read: %v", ref, err)
	}
	return action.Output{}, classifyS3Error(ref, err)
}
