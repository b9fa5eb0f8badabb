package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/awsx"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

// ConfigError is one error in a config file.
type ConfigError struct {
	File       string
	Line       int
	Cause, Fix string
}

func (e *ConfigError) Error() string {
	return fmt.Sprintf("%s:%d: %s; %s", e.File, e.Line, e.Cause, e.Fix)
}

// Parse reads a config and fills in its defaults. filename is only for errors. The
// error joins a *ConfigError for each error in the file, ordered by line.
func Parse(filename string, data []byte) (*Config, error) {
	c := &Config{Pools: map[string]Pool{}, Pipelines: map[string]*Pipeline{}, parsed: true}
	root := yamlfield.Parse(data)
	if root.IsSet() {
		c.parseRoot(root)
	}
	var errs []error
	for _, e := range root.Errors() {
		errs = append(errs, &ConfigError{filename, e.Line, e.Cause, e.Fix})
	}
	if errs != nil {
		return nil, errors.Join(errs...)
	}
	return c, nil
}

const (
	nameFix     = "use up to 64 letters, digits, _ and -, starting with a letter or a digit"
	locationFix = "write s3://bucket or s3://bucket/prefix, with the bucket's name in lower case"
	queueFix    = "give a queue's URL, or its name: up to 80 letters, digits, _ and -, and .fifo if it is FIFO"
)

var (
	// A name is part of work IDs, S3 keys and activity types, in which dots are separators.
	namePattern      = regexp.MustCompile(`^[A-Za-z0-9][\w-]{0,63}$`)
	locationPattern  = regexp.MustCompile(`^s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[^\x00-\x1f?#]{0,400})?$`)
	hostPattern      = regexp.MustCompile(`^((\*\.)?[\w-]+(\.[\w-]+)*|\[[[:xdigit:]:.]+\])(:\d{1,5})?$`)
	bucketPattern    = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)
	queuePattern     = regexp.MustCompile(`^(https?://[^/\s]+/(\S+/)?)?([\w-]{1,80}|[\w-]{1,75}\.fifo)$`)
	taskQueuePattern = regexp.MustCompile(`^\w[\w.:/@-]{0,149}$`)
)

func (c *Config) parseRoot(root yamlfield.Field) {
	s := root.Section("results", "results_encryption", "task_queue", "queues", "pools", "prices", "pipelines")
	c.Results = strings.TrimRight(s.Get("results").TextMatching(locationPattern, locationFix), "/")
	if encryption := s.Get("results_encryption"); encryption.IsSet() {
		c.ResultsEncryption = encryption.TextMatching(awsx.EncryptionPattern, awsx.EncryptionFix)
		s.Get("results").Require("s3://my-bucket/jobs")
	}
	c.TaskQueue = cmp.Or(s.Get("task_queue").TextMatching(taskQueuePattern, "use up to 150 letters, digits and . _ : / @ -"), "sqsflow")
	root.ReservedTaskQueues = []string{c.TaskQueue}
	for _, f := range s.Get("pools").Entries() {
		root.ReservedTaskQueues = append(root.ReservedTaskQueues, protocol.PoolQueue(c.TaskQueue, f.Name))
		c.Pools[f.Name] = parsePool(f)
	}
	c.prices = parsePrices(s.Get("prices"))
	pipelines := s.Get("pipelines")
	for _, f := range pipelines.Entries() {
		p := c.parsePipeline(f)
		c.Pipelines[p.Name] = p
		if len(p.Steps) > 0 {
			s.Get("results").Require("s3://my-bucket/jobs")
		}
	}
	if len(c.Pipelines) == 0 && c.parsed {
		pipelines.ReportCause("the config has no pipelines", "define one under `pipelines:`, or run `sqsflow init` for a starter config")
	}
	for _, f := range s.Get("queues").Items() {
		c.Queues = append(c.Queues, c.parseQueue(f))
	}
	c.env, c.readsAllEnv = root.ResolveEnv()
}

func parsePool(f yamlfield.Field) Pool {
	checkEntryName(f, "pool")
	s := f.WithName("pool "+f.Name).Section("concurrency", "rate", "token_rate")
	return Pool{Concurrency: s.Get("concurrency").Int(0, 1, 100_000), Rate: s.Get("rate").Rate(), TokenRate: s.Get("token_rate").Rate()}
}

// SQS's own limits.
const (
	maxInFlight   = 120_000
	maxVisibility = 12 * time.Hour
)

func (c *Config) parseQueue(f yamlfield.Field) *Queue {
	s := f.WithName("a queue").Section("name", "pipeline", "signals", "max_in_flight", "max_waiting", "visibility", "dead_letter",
		"pause_after", "envelope", "body", "payload_buckets")
	q := &Queue{
		Name:        s.Get("name").Require("jobs").TextMatching(queuePattern, queueFix),
		Signals:     s.Get("signals").Bool(),
		MaxInFlight: s.Get("max_in_flight").Int(1000, 1, maxInFlight),
		MaxWaiting:  s.Get("max_waiting").Int(50_000, 0, maxInFlight),
		Visibility:  s.Get("visibility").Duration(time.Minute, time.Second),
		DeadLetter:  s.Get("dead_letter").TextMatching(queuePattern, queueFix),
		PauseAfter:  s.Get("pause_after").Int(20, 0, math.MaxInt32),
		Envelope:    s.Get("envelope").Enum("auto", "none", "s3", "sns", "eventbridge"),
		Body:        s.Get("body").Enum("json", "text"),
	}
	if q.Signals {
		if c.Results == "" {
			s.Get("signals").Report("needs `results`, where signals are stored", "add it at the top level, as in `results: s3://my-bucket/jobs`")
		}
		q.Pipeline, q.PauseAfter = expr.NewLiteral(""), 0
		for _, name := range []string{"pipeline", "pause_after", "body"} {
			if field := s.Get(name); field.IsSet() {
				field.Report("has no effect on a queue of signals", "remove it, or remove `signals: true`")
			}
		}
	} else {
		q.Pipeline = c.parseRoute(s.Get("pipeline"), q)
	}
	q.PayloadBuckets = s.Get("payload_buckets").ListMatching(bucketPattern, "give a bucket's name alone, with no s3://")
	if q.Visibility > maxVisibility || q.Visibility%time.Second != 0 {
		s.Get("visibility").Report("is not a lease that SQS can give", "use whole seconds, up to 12h")
	}
	if q.Name != "" && slices.ContainsFunc(c.Queues, func(other *Queue) bool { return other.Name == q.Name }) {
		s.Get("name").ReportCause(fmt.Sprintf("queue %s is listed twice", q.Name), "list it once, and choose its pipeline with an expression")
	}
	if q.DeadLetter != "" && q.DeadLetter == q.Name {
		s.Get("dead_letter").Report("is the queue itself", "name another queue")
	}
	return q
}

// newIdentityAccess is for routing, input, key and workflow.id.
func newIdentityAccess(usage *expr.Usage) yamlfield.Access {
	return yamlfield.Access{Fields: []string{expr.FieldInput, expr.FieldMessage}, IsStored: true, IsDeterministic: true, Usage: usage}
}

func (c *Config) parseRoute(f yamlfield.Field, q *Queue) *Template {
	names := slices.Sorted(maps.Keys(c.Pipelines))
	if len(names) == 0 {
		return nil
	}
	route := expr.NewLiteral(names[0])
	if f.IsSet() || len(names) > 1 {
		route = cmp.Or(f.Require(names[0]).TextTemplate(newIdentityAccess(nil)), route)
	}
	if name, ok := route.StaticText(); ok {
		switch p := c.Pipelines[name]; {
		case p == nil:
			f.Report(fmt.Sprintf("%q is not defined", name), yamlfield.SuggestName(name, names))
		case p.Notify != "" && p.Notify == q.Name:
			f.Report(fmt.Sprintf("%q notifies this same queue, so each job would start another", name), "notify another queue")
		}
	}
	return route
}

func (c *Config) parsePipeline(f yamlfield.Field) *Pipeline {
	checkEntryName(f, "pipeline")
	s := f.WithName("pipeline "+f.Name).Section("key", "input", "steps", "workflow", "output", "notify", "labels", "deadline", "singleton", "budget", "priority", "tenant", "fast_path", "history_previews", "allowed_hosts", "allowed_buckets")
	p := &Pipeline{Name: f.Name, Notify: s.Get("notify").TextMatching(queuePattern, queueFix)}
	p.Key = s.Get("key").Require("${ .input.id }").Template(newIdentityAccess(&p.identityUsage))
	p.Input = s.Get("input").Template(newIdentityAccess(&p.identityUsage))
	if p.Key != nil && !p.Key.Usage().ReadsJob() {
		s.Get("key").Report("has no expression that reads the message, so all messages would be one job", "write one such as `key: ${ .input.id }`")
	}
	switch body, ok := s.GetOneOf("steps", "workflow"); {
	case !ok:
		s.Report("has nothing to run", "add steps or workflow")
	case body.Name == "workflow":
		p.Workflow = p.parseWorkflow(body)
		for _, name := range []string{"output", "fast_path", "history_previews", "allowed_hosts", "allowed_buckets"} {
			if field := s.Get(name); field.IsSet() {
				field.Report("needs steps, and has no effect on a workflow", "remove it")
			}
		}
	default:
		p.allowedHosts = s.Get("allowed_hosts").ListMatching(hostPattern, `write a host with no scheme, such as api.example.com, localhost:8080 or "*.example.com"`)
		p.allowedBuckets = s.Get("allowed_buckets").ListMatching(locationPattern, locationFix)
		if buckets := s.Get("allowed_buckets"); buckets.IsEmptyList() {
			buckets.Report("is empty", "list a location, or remove it")
		}
		p.disablesPreviews = s.Get("history_previews").IsSet() && !s.Get("history_previews").Bool()
		p.disablesFastPath = s.Get("fast_path").IsSet() && !s.Get("fast_path").Bool()
		var names []string
		if p.Steps, names = c.parseSteps(body); len(names) == 0 {
			break
		}
		access := yamlfield.Access{Fields: []string{expr.FieldInput, expr.FieldSteps, expr.FieldWorkID}, Steps: names, AllSteps: names, IsStored: true}
		p.Output = s.Get("output").Template(access)
	}
	p.parseJobControl(s)
	p.parseLabels(s.Get("labels"))
	c.parseBudget(s.Get("budget"), p)
	p.parseClass(s)
	return p
}

func (p *Pipeline) parseWorkflow(f yamlfield.Field) *Workflow {
	s := f.Section("type", "task_queue", "id", "args", "execution_timeout", "search_attributes", "stores_result")
	access := newIdentityAccess(&p.workflowUsage).WithFields(expr.FieldWorkID)
	access.IsDeterministic = false
	w := &Workflow{
		Type:             s.Get("type").Require("ShipOrder").TemporalName(),
		TaskQueue:        s.Get("task_queue").ExternalTaskQueue(),
		ID:               s.Get("id").TextTemplate(newIdentityAccess(&p.identityUsage)),
		Args:             s.Get("args").Template(access),
		ExecutionTimeout: s.Get("execution_timeout").Duration(0, time.Second),
		SearchAttributes: map[string]*Template{},
		StoresResult:     s.Get("stores_result").Bool(),
	}
	if w.ID != nil && !w.ID.Usage().ReadsJob() {
		s.Get("id").Report("has no expression that reads the message, so all messages would be one job", "write one such as `id: order-${ .input.id }`")
	}
	for _, attribute := range s.Get("search_attributes").Entries() {
		w.SearchAttributes[attribute.Name] = attribute.Template(access)
	}
	return w
}

// checkEntryName checks the name under which a pool or a pipeline is defined.
func checkEntryName(f yamlfield.Field, entryType string) {
	if !namePattern.MatchString(f.Name) {
		f.ReportCause(fmt.Sprintf("a %s cannot be named %q", entryType, f.Name), nameFix)
	}
}
