package expr

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"regexp"
	"strings"
)

var (
	errInvalidURL       = errors.New("the URL must be valid and start with http:// or https:// and a host")
	errJobInHost        = errors.New("a job's data cannot be part of a URL's host; put it after a /, or let one expression give the URL's whole base")
	errInvalidHost      = errors.New("text in a URL's host may have only letters, digits and . _ : -")
	errInvalidSegment   = errors.New(`a path segment that is empty, "." or ".." would name another resource`)
	hostPattern         = regexp.MustCompile(`^[\w.:-]+$`)
	completeHostPattern = regexp.MustCompile(`^[^/?#]*//[^/?#]*[/?#]`)
)

// URL returns the template as an http or https URL. An expression that starts the
// template is the URL's base and is not escaped. Text from any other is escaped
// for its position, so it can change neither the host nor the shape of the path.
func (t *Template) URL(ctx context.Context, s *Scope) (string, error) {
	return t.buildURL(func(part *Template) (string, error) {
		if part == t.listURLParts()[0] {
			return part.Text(markURLBase(ctx), s)
		}
		return part.Text(ctx, s)
	})
}

// buildURL is URL with the text of each part from eval.
func (t *Template) buildURL(eval func(*Template) (string, error)) (string, error) {
	text, err := joinURL(t.listURLParts(), eval)
	if err != nil {
		return "", err
	}
	text = strings.ReplaceAll(strings.TrimSpace(text), " ", "%20")
	if u, err := url.Parse(text); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return "", t.wrapError(errInvalidURL)
	}
	return text, nil
}

// listURLParts returns the literals and programs of a URL template. The first is its base.
func (t *Template) listURLParts() []*Template {
	switch {
	case t.shape != ShapeText:
		return []*Template{t}
	case t.members[0].isBlank():
		return t.members[1:]
	}
	return t.members
}

func joinURL(parts []*Template, eval func(*Template) (string, error)) (string, error) {
	type insertion struct {
		offset  int
		program *program
	}
	var inPath []insertion
	var joined string
	for i, p := range parts {
		text, err := eval(p)
		if err != nil {
			return "", err
		}
		switch {
		case i == 0:
		case p.program == nil:
			if i == 1 && strings.HasPrefix(text, "/") && completeHostPattern.MatchString(joined) {
				joined = strings.TrimSuffix(joined, "/") // a base may end in a slash or not
			}
		case !completeHostPattern.MatchString(joined):
			// The operator controls the environment, so it may name a host or a port.
			if p.program.usage.ReadsJob() {
				return "", p.program.wrapError(errJobInHost)
			}
			if !hostPattern.MatchString(text) {
				return "", p.program.wrapError(errInvalidHost)
			}
		case strings.ContainsAny(joined, "?#"):
			text = url.QueryEscape(text)
		default:
			inPath = append(inPath, insertion{len(joined), p.program})
			text = url.PathEscape(text)
		}
		joined += text
	}
	// Escaping cannot protect dots: servers resolve %2E%2E just as they do "..".
	for _, in := range inPath {
		segment := joined[strings.LastIndexByte(joined[:in.offset], '/')+1:]
		if end := strings.IndexAny(segment, "/?#"); end >= 0 {
			segment = segment[:end]
		}
		if segment = strings.TrimSpace(segment); segment == "" || segment == "." || segment == ".." {
			return "", in.program.wrapError(errInvalidSegment)
		}
	}
	return joined, nil
}

// CheckURL returns an error if the URL is invalid whatever its expressions return.
// It evaluates the template with "1" in place of each.
func (t *Template) CheckURL() error {
	if t.listURLParts()[0].program != nil {
		return nil // nothing is known without the base
	}
	_, err := t.buildURL(func(part *Template) (string, error) {
		text, _ := part.StaticText()
		return cmp.Or(text, "1"), nil
	})
	return err
}
