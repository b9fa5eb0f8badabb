package examples_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow/internal/dev/devtest"
	"github.com/sqsflow/sqsflow/internal/dev/fakeservices"
	"github.com/sqsflow/sqsflow/internal/dev/teststack/awstest"
	"github.com/sqsflow/sqsflow/internal/ops/dlq"
)

var screenshot = flag.String("screenshot", "", "save the saga's page as this `file`, such as ../docs/images/saga.png")

func TestUIShowsRolledBackSaga(t *testing.T) {
	t.Parallel()
	chromium := findChromium(t)
	terminal := copyExample(t, "orders", fakeservices.New(0))
	terminal.StartDev("--in-memory")
	require.Equal(t, "failed", terminal.Submit()[1].Status)

	conn := terminal.Connection()
	temporal, err := conn.Dial(terminal.Ctx, nil)
	require.NoError(t, err)
	defer temporal.Close()
	run, err := temporal.DescribeWorkflowExecution(terminal.Ctx, "order.1002", "")
	require.NoError(t, err)
	var listing dlq.Listing
	terminal.WaitUntil("the dead-letter message", func() bool {
		require.NoError(t, json.Unmarshal([]byte(terminal.Run("dlq", "list", "--local", "--json")), &listing))
		return len(listing.Messages) == 1
	})

	b := newBrowser(t, terminal, chromium, conn.UIURL)
	conn.UIURL = b.baseURL
	var flags []string
	if *screenshot != "" {
		path, err := filepath.Abs(*screenshot)
		require.NoError(t, err)
		flags = append(flags, "--screenshot="+path)
	}
	timeline := b.renderPage(conn.RunURL("order.1002", ""), "Event reserve", flags...)
	for _, label := range []string{"reserve: Completed", "charge: Completed", "ship: Failed", "undo charge: Completed", "undo reserve: Completed"} {
		require.True(t, strings.Contains(timeline, `aria-label="Event `+label), "the timeline lacks %q", label)
	}
	require.False(t, strings.Contains(timeline, "undo ship"))
	require.True(t, strings.Contains(timeline, "no carrier delivers to AQ"))

	// Each step's event has what it sent, beside what it got or why it failed.
	for eventID, expectedTexts := range findStepEvents(t, temporal, "order.1002") {
		page := b.renderPage(fmt.Sprint(conn.RunURL("order.1002", run.WorkflowExecutionInfo.Execution.RunId), "/history/events/", eventID), `"request"`, "--window-size=1500,1700")
		for _, expected := range expectedTexts {
			require.True(t, strings.Contains(page, expected), "event %d lacks %q", eventID, expected)
		}
	}

	details := b.renderPage(conn.RunURL("order.1002", run.WorkflowExecutionInfo.Execution.RunId)+"/user-metadata", "Key:")
	for _, expected := range []string{
		"Key: <code>1002</code>",
		"<code>" + listing.Messages[0].MessageID + "</code> from <code>orders.fifo</code>",
		"s3://example-results/orders/order.1002/result.json",
	} {
		require.True(t, strings.Contains(details, expected), "the run's details lack %q", expected)
	}
}

// findStepEvents returns the texts that the UI must show for the events that end the steps charge and ship, by event ID.
func findStepEvents(t *testing.T, temporal client.Client, workID string) map[int64][]string {
	textsByStep := map[string][]string{
		"charge": {"[env.SHOP_URL]/charges", "cents", "output", "/charge/g0/outcome.json"},
		"ship":   {"no carrier delivers to AQ", `"reservation"`}, // the editor renders only the lines near its viewport
	}
	steps, textsByEvent := map[int64]string{}, map[int64][]string{}
	for events := temporal.GetWorkflowHistory(t.Context(), workID, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(t, err)
		steps[event.GetEventId()] = event.GetActivityTaskScheduledEventAttributes().GetActivityType().GetName()
		scheduledID := cmp.Or(event.GetActivityTaskCompletedEventAttributes().GetScheduledEventId(), event.GetActivityTaskFailedEventAttributes().GetScheduledEventId())
		if texts := textsByStep[steps[scheduledID]]; texts != nil {
			textsByEvent[event.GetEventId()] = texts
		}
	}
	require.Len(t, textsByEvent, len(textsByStep))
	return textsByEvent
}

func findChromium(t *testing.T) string {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	awstest.RequireProgram(t, "chromium")
	return "chromium"
}

// browser renders pages in headless Chromium. --dump-dom omits the content of
// iframes, so requests go through a proxy that records it.
type browser struct {
	t        *testing.T
	terminal *devtest.Terminal
	chromium string
	baseURL  string

	mu     sync.Mutex
	frames []byte
}

func newBrowser(t *testing.T, terminal *devtest.Terminal, chromium, targetURL string) *browser {
	target, err := url.Parse(targetURL)
	require.NoError(t, err)
	b := &browser{t: t, terminal: terminal, chromium: chromium}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ModifyResponse = b.recordFrame
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Accept-Encoding")
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	b.baseURL = server.URL
	return b
}

func (b *browser) recordFrame(res *http.Response) error {
	if res.Request.Header.Get("Sec-Fetch-Dest") != "iframe" {
		return nil
	}
	defer res.Body.Close()
	frame, err := io.ReadAll(res.Body)
	res.Body = io.NopCloser(bytes.NewReader(frame))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.frames = append(b.frames, frame...)
	return err
}

// renderPage loads a page until it contains expectedText, and returns its HTML and that of its frames.
func (b *browser) renderPage(page, expectedText string, flags ...string) (html string) {
	flags = slices.Insert(flags, 0, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir="+b.t.TempDir(), "--hide-scrollbars", "--window-size=1500,1050", "--virtual-time-budget=15000", "--dump-dom")
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium will not start as root otherwise
	}
	b.terminal.WaitUntil(page+" to show "+expectedText, func() bool {
		var stderr strings.Builder
		cmd := exec.CommandContext(b.terminal.Ctx, b.chromium, append(flags, page)...)
		cmd.Stderr = &stderr
		dom, err := cmd.Output()
		require.NoError(b.t, err, stderr.String())
		b.mu.Lock()
		defer b.mu.Unlock()
		html, b.frames = string(dom)+string(b.frames), nil
		return strings.Contains(html, expectedText)
	})
	return html
}
