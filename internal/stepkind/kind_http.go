package stepkind

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/results"
)

// httpSpec is a request. At most one of body, form, multipart and file is set.
type httpSpec struct {
	url                         *expr.Template
	method                      string
	headers                     map[string]*expr.Template
	body, form, multipart, file *expr.Template
	auth                        authenticator
	statuses                    statusRules
	isFullResponse              bool
	// fixedDownstream is set by the first call, if no job can change it.
	fixedDownstream atomic.Pointer[action.Downstream]
}

var methodPattern = regexp.MustCompile(`^[A-Za-z]+$`)

func parseHTTP(f yamlfield.Field, access yamlfield.Access) Spec {
	s := f.SectionOrShorthand("url", "method", "headers", "auth", "body", "form", "multipart", "file", "ok", "permanent", "retry_on", "full_response")
	defaultMethod := http.MethodGet
	if _, hasBody := s.GetOneOf("body", "form", "multipart", "file"); hasBody {
		defaultMethod = http.MethodPost
	}
	spec := &httpSpec{
		url:            parseURL(s.Get("url").Require("https://example.com/path"), access),
		method:         cmp.Or(strings.ToUpper(s.Get("method").TextMatching(methodPattern, "use a method such as GET, POST or PUT")), defaultMethod),
		headers:        parseHeaders(s.Get("headers"), access),
		auth:           parseAuth(s, access),
		body:           s.Get("body").Template(access),
		form:           s.Get("form").MapTemplate(access),
		multipart:      s.Get("multipart").MapTemplate(access),
		file:           parseReference(s.Get("file"), access),
		statuses:       parseStatusRules(s),
		isFullResponse: s.Get("full_response").Bool(),
	}
	if spec.body != nil && spec.body.Member("model") != spec.body {
		spec.statuses.isModelConfigured = !spec.body.Member("model").Usage().ReadsJob()
	}
	return Spec{NoSideEffects: isSafeMethod(spec.method), IsDownload: isSafeMethod(spec.method), URL: spec.url, findDownstream: spec.findDownstream, execute: withRedaction(spec.execute)}
}

func parseStatusRules(s yamlfield.Section) statusRules {
	fieldByStatus := map[int]string{}
	parseStatuses := func(name string) (statuses []int) {
		for _, item := range s.Get(name).Items() {
			status := item.Int(0, 200, 599)
			if other := fieldByStatus[status]; status != 0 && other != "" && other != name {
				s.Get(name).Report(fmt.Sprintf("lists %d, and so does %s", status, other), "remove it from one of them")
			}
			statuses, fieldByStatus[status] = append(statuses, status), name
		}
		return statuses
	}
	return statusRules{ok: parseStatuses("ok"), permanent: parseStatuses("permanent"), retryOn: parseStatuses("retry_on")}
}

func (spec *httpSpec) execute(ctx context.Context, c *call) (action.Output, error) {
	// This also ends an upload from S3 that the downstream did not read to its end.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	target, header := c.evalURL(ctx, spec.url), c.evalHeaders(ctx, spec.headers)
	c.setAuth(spec.auth)
	fields := map[string]any{"method": spec.method, "url": target.String(), "headers": describeHeaders(spec.headers, header)}
	body := spec.evalBody(ctx, c, fields, header.Get("Content-Type"))
	if c.err != nil {
		return action.Output{}, c.err
	}
	req := (&http.Request{Method: spec.method, URL: target, Header: header}).WithContext(ctx)
	if body != nil {
		c.attachBody(req, body)
	}

	rules := spec.statuses
	if c.IsUndo && spec.method == http.MethodDelete {
		rules.ok = slices.Concat(rules.ok, []int{http.StatusNotFound, http.StatusGone})
	}
	res, err := c.sendRequest(req, rules)
	if err != nil {
		return action.Output{}, err
	}
	defer res.Body.Close()
	output, err := readHTTPResponse(ctx, res)
	if err != nil {
		f := classifyBodyError(res, err)
		// An interrupted response is requested again only for a download, or if this worker left it unread.
		if !f.Abandoned || !isSafeMethod(spec.method) && !memory.HasWaited(ctx) {
			f.Reason, f.Effect, f.Abandoned = cmp.Or(f.Reason, results.ReasonRefused), failure.EffectApplied, false
		}
		return action.Output{}, f
	}
	if spec.isFullResponse {
		return wrapFullResponse(res, output), nil
	}
	return output, nil
}

// evalBody adds the body's value to fields, reports the request, and encodes the body. It returns nil
// for a request without one. contentType is the configured Content-Type, if any.
func (spec *httpSpec) evalBody(ctx context.Context, c *call, fields map[string]any, contentType string) *requestBody {
	reportBody := func(name string, value any, objects ...objectRef) {
		fields[name] = value
		c.reportRequest(ctx, "http", fields, objects...)
	}
	switch {
	case spec.body != nil:
		value := c.eval(ctx, spec.body.Eval)
		reportBody("body", value)
		if text, ok := value.(string); ok && contentType != "" && parseContentType(contentType).class != mediaJSON {
			data, err := parseContentType(contentType).encodeText(text)
			if err != nil {
				c.rejectValue("the body has a character that the charset of its Content-Type lacks")
			}
			return newBytesBody(contentType, data)
		}
		return newBytesBody(cmp.Or(contentType, "application/json"), c.encodeRequestValue(orderProperties(value, spec.body)))
	case spec.form != nil:
		form := c.evalMap(ctx, spec.form, "form")
		reportBody("form", form)
		return newBytesBody(cmp.Or(contentType, "application/x-www-form-urlencoded"), c.encodeForm(form))
	case spec.multipart != nil:
		form := c.evalMap(ctx, spec.multipart, "multipart")
		parts := listFormFields(form)
		files := c.resolveFiles(parts, spec.multipart)
		reportBody("multipart", form, files...)
		return c.encodeMultipartBody(ctx, parts, files)
	case spec.file != nil:
		value := c.eval(ctx, spec.file.Eval)
		ref := c.resolveObjectRef(value, spec.file)
		reportBody("file", value, ref)
		ref = c.statFile(ctx, ref)
		return &requestBody{contentType: cmp.Or(contentType, ref.contentType), compression: ref.compression, segments: []bodySegment{{object: &ref}}}
	}
	c.reportRequest(ctx, "http", fields)
	return nil
}
