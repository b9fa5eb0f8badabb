package stepkind

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/results"
)

// s3PutSpec writes an object.
type s3PutSpec struct {
	target, body *expr.Template
	bodyFormat   string
}

func parseS3Put(s yamlfield.Section, access yamlfield.Access) Spec {
	for _, name := range []string{"object", "bucket", "key", "version", "etag"} {
		s.GetOneOf("put", name)
	}
	spec := &s3PutSpec{
		target:     parseReference(s.Get("put"), access.AsStored()),
		body:       s.Get("body").Require("${ .input }").Template(access.AsStored()),
		bodyFormat: s.Get("as").Enum("auto", "json", "text", "reference"),
	}
	return Spec{findDownstream: findOwnDownstream, execute: spec.execute}
}

func (spec *s3PutSpec) execute(ctx context.Context, c *call) (action.Output, error) {
	location := c.resolveObjectRef(c.eval(ctx, spec.target.Eval), spec.target)
	target := objectRef{bucket: location.bucket, key: location.key, contentType: location.contentType}
	if c.policy.isUnderResults(target) {
		c.setError(failure.New(results.ReasonRefused, "%s is under results, where it could replace a job's records; put it under another prefix", target))
	}
	body, compression := spec.evalBody(ctx, c, target)
	if c.err != nil {
		return action.Output{}, c.err
	}
	if body.Release != nil {
		defer body.Release()
	}
	target.size, target.contentType = body.Size, cmp.Or(target.contentType, body.ContentType)
	input := &s3.PutObjectInput{
		Bucket: &target.bucket, Key: &target.key, ContentType: &target.contentType, ContentLength: &target.size, Body: io.NewSectionReader(body.Body, 0, body.Size),
	}
	if compression != "" {
		input.ContentEncoding = &compression
	}
	written, err := c.s3.PutObject(ctx, input)
	if err != nil {
		return action.Output{}, classifyS3Call("write", target, err)
	}
	return target.withMetadata(written.ETag, &target.size, nil, nil).toOutput()
}

// evalBody leaves an error in c, and then returns no body.
func (spec *s3PutSpec) evalBody(ctx context.Context, c *call, target objectRef) (body *action.Blob, compression string) {
	value := c.eval(ctx, spec.body.Eval)
	fields := map[string]any{"put": target.String(), "content_type": target.contentType, "as": spec.bodyFormat, "body": value}
	if spec.bodyFormat == "reference" || spec.bodyFormat == "auto" && isReference(value) {
		source := c.resolveObjectRef(value, spec.body)
		c.reportRequest(ctx, "s3", fields, source)
		return c.downloadObject(ctx, source)
	}
	c.reportRequest(ctx, "s3", fields)
	var data []byte
	contentType := "application/json"
	switch text, isText := value.(string); {
	case isText && spec.bodyFormat != "json":
		data, contentType = []byte(text), cmp.Or(typesByExtension[strings.ToLower(path.Ext(target.key))], "text/plain")+"; charset=utf-8"
	case spec.bodyFormat == "text":
		c.rejectValue("body must give a string with `as: text`, not %s", excerptValue(value))
	default:
		data = c.encodeRequestValue(value)
	}
	return &action.Blob{Body: bytes.NewReader(data), Size: int64(len(data)), ContentType: contentType}, ""
}

// isReference is false for a map with any member that a reference lacks, so that a record which mentions an object stays JSON.
func isReference(value any) bool {
	fields, _ := value.(map[string]any)
	for name := range fields {
		if !slices.Contains([]string{"bucket", "key", "version", "etag", "size", "content_type"}, name) {
			return false
		}
	}
	return fields["bucket"] != nil && fields["key"] != nil
}

// downloadObject spools an object, because signing an upload may read it twice. It leaves an error in c.
func (c *call) downloadObject(ctx context.Context, ref objectRef) (body *action.Blob, compression string) {
	if c.err != nil {
		return nil, ""
	}
	object, err := c.getObject(ctx, ref)
	if err != nil {
		c.setError(err)
		return nil, ""
	}
	defer object.Body.Close()
	ref = ref.withMetadata(object.ETag, object.ContentLength, object.ContentType, object.ContentEncoding)
	output, err := spoolBlob(ctx, object.Body, ref.size, ref.contentType)
	if err != nil {
		c.setError(failure.New(findLimitReason(err), "read %s: %v", ref, err))
	}
	return output.Blob, ref.compression
}
