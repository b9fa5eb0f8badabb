package stepkind

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"path"
	"slices"

	"golang.org/x/net/http/httpguts"

	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/results"
)

// requestBody is a sequence of bytes and S3 objects. Its length is known before any object is read.
type requestBody struct {
	contentType, compression string
	segments                 []bodySegment
}

// bodySegment is some bytes, followed by an object if there is one.
type bodySegment struct {
	data   []byte
	object *objectRef
}

func newBytesBody(contentType string, data []byte) *requestBody {
	return &requestBody{contentType: contentType, segments: []bodySegment{{data: data}}}
}

// statFile pins an object that is to be uploaded.
func (c *call) statFile(ctx context.Context, ref objectRef) objectRef {
	ref = c.statObject(ctx, ref)
	switch {
	case ref.size > maxObjectBytes:
		c.setError(failure.New(results.ReasonTooLarge, "%s has %d bytes, over the limit of %d GiB for a streamed object", ref, ref.size, maxObjectBytes>>30))
	case !httpguts.ValidHeaderFieldValue(ref.contentType):
		c.rejectValue("the content_type of %s holds a control character", ref)
	}
	return ref
}

type formField struct {
	name  string
	value any
}

// listFormFields orders fields by name, repeats a field for each item of a list, and omits nulls.
func listFormFields(fields map[string]any) []formField {
	var list []formField
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		values, ok := fields[name].([]any)
		if !ok {
			values = []any{fields[name]}
		}
		for _, value := range values {
			if value != nil {
				list = append(list, formField{name, value})
			}
		}
	}
	return list
}

func (c *call) formatFormField(field formField) string {
	if c.err != nil {
		return ""
	}
	text, err := jsonvalue.AsText(field.value)
	if err != nil {
		c.rejectValue("form field %s: %v", excerptHead(field.name), err)
	}
	return text
}

// parseFile reports whether a multipart field is a file. A string never is one, or a job's
// text could name any object that the worker can read and have it sent.
func (f formField) parseFile() (ref any, filename string, ok bool) {
	fields, _ := f.value.(map[string]any)
	filename, _ = fields["filename"].(string)
	if ref, ok := fields["file"]; ok {
		return ref, filename, true
	}
	return fields, filename, fields["bucket"] != nil && fields["key"] != nil
}

// resolveFiles returns the object of each field that is a file. source is the template that computed fields.
func (c *call) resolveFiles(fields []formField, source *expr.Template) (files []objectRef) {
	for _, field := range fields {
		if value, _, isFile := field.parseFile(); isFile {
			files = append(files, c.resolveObjectRef(value, source.Member(field.name).Member("file")))
		}
	}
	return files
}

// encodeMultipartBody puts files last, which servers that stream an upload require. files is the result of resolveFiles.
func (c *call) encodeMultipartBody(ctx context.Context, fields []formField, files []objectRef) *requestBody {
	var framing bytes.Buffer
	writer := multipart.NewWriter(&framing) // writes to memory cannot fail
	body := &requestBody{contentType: writer.FormDataContentType()}
	for _, field := range fields {
		if _, _, isFile := field.parseFile(); !isFile {
			_ = writer.WriteField(field.name, c.formatFormField(field))
		}
	}
	for _, field := range fields {
		if _, filename, isFile := field.parseFile(); isFile {
			ref := c.statFile(ctx, files[0])
			files = files[1:]
			_, _ = writer.CreatePart(textproto.MIMEHeader{
				"Content-Disposition": {multipart.FileContentDisposition(field.name, cmp.Or(filename, path.Base(ref.key)))},
				"Content-Type":        {labelCompressedType(ref.contentType, ref.compression)},
			})
			body.segments = append(body.segments, bodySegment{data: bytes.Clone(framing.Bytes()), object: &ref})
			framing.Reset()
		}
	}
	_ = writer.Close()
	body.segments = append(body.segments, bodySegment{data: framing.Bytes()})
	return body
}

// attachBody sets a request's body. An object that is left half read is released when the request's context ends.
func (c *Clients) attachBody(req *http.Request, body *requestBody) {
	req.Header.Set("Content-Type", body.contentType)
	if body.compression != "" && req.Header.Get("Content-Encoding") == "" {
		req.Header.Set("Content-Encoding", body.compression)
	}
	for _, segment := range body.segments {
		req.ContentLength += int64(len(segment.data))
		if segment.object != nil {
			req.ContentLength += segment.object.size
		}
	}
	openBody := func() io.ReadCloser {
		if req.ContentLength == 0 {
			return http.NoBody
		}
		if only := body.segments[0]; only.object == nil {
			return io.NopCloser(bytes.NewReader(only.data)) // net/http sends this type in one write with the headers
		}
		var readers []io.Reader
		for _, segment := range body.segments {
			readers = append(readers, bytes.NewReader(segment.data))
			if segment.object != nil {
				readers = append(readers, &objectStream{ctx: req.Context(), clients: c, ref: *segment.object})
			}
		}
		return io.NopCloser(io.MultiReader(readers...))
	}
	req.Body = openBody()
	req.GetBody = func() (io.ReadCloser, error) { return openBody(), nil }
}

// objectStream opens its object at the first read, so that a request holds one S3 connection at a time.
type objectStream struct {
	ctx     context.Context
	clients *Clients
	ref     objectRef
	body    io.ReadCloser
}

func (s *objectStream) Read(p []byte) (int, error) {
	if s.body == nil {
		object, err := s.clients.getObject(s.ctx, s.ref)
		if err != nil {
			return 0, err
		}
		s.body = object.Body
	}
	n, err := s.body.Read(p)
	if err == nil {
		return n, nil
	}
	_ = s.body.Close()
	if errors.Is(err, io.EOF) {
		return n, io.EOF
	}
	return n, classifyS3Error(s.ref, err)
}
