package stepkind

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/failure"
)

func readStreamText(t *testing.T, stream string) (*openai.ChatCompletion, error) {
	res := &http.Response{StatusCode: http.StatusOK, Request: &http.Request{Method: http.MethodPost, URL: &url.URL{Scheme: "http", Host: "model"}}}
	return statusRules{}.readEventStream(t.Context(), res, strings.NewReader(stream), newCompletionBuilder())
}

func quoteJSON(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}

// requireUsableOrRejected checks that an accepted completion has text or a call of the step's tool, as its finish reason says.
func requireUsableOrRejected(t *testing.T, completion *openai.ChatCompletion) {
	output, err := (&chatRequest{toolNames: map[string]bool{"search": true}}).convertCompletion(completion)
	require.GreaterOrEqual(t, min(output.InputTokens, output.OutputTokens), int64(0))
	if err != nil {
		return
	}
	var fields struct {
		Text         string
		FinishReason string `json:"finish_reason"`
		ToolCalls    []struct {
			ID, Name  string
			Arguments map[string]json.RawMessage
		} `json:"tool_calls"`
	}
	require.NoError(t, json.Unmarshal(output.JSON, &fields))
	require.Equal(t, fields.FinishReason == "tool_calls", len(fields.ToolCalls) > 0, "%s", output.JSON)
	require.True(t, strings.TrimSpace(fields.Text) != "" || len(fields.ToolCalls) > 0, "%s", output.JSON)
	for _, toolCall := range fields.ToolCalls {
		require.True(t, toolCall.ID != "" && toolCall.Name == "search" && toolCall.Arguments != nil, "%s", output.JSON)
	}
}

func FuzzCompletion(f *testing.F) {
	for _, message := range []string{
		`{"content":"Hello"}`,
		`{"content":[{"type":"text","text":"Hello"}],"refusal":null}`,
		`{"tool_calls":[{"id":"a","function":{"name":"search","arguments":"{\"q\":1}"}}]}`,
		`{"tool_calls":[{"id":"a","function":{"name":"search","arguments":"{\"q\":\"\ud800\"}"}}]}`,
	} {
		f.Add(`{"choices":[{"finish_reason":"stop","message":` + message + `}],"usage":{"prompt_tokens":-1}}`)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var completion openai.ChatCompletion
		if json.Unmarshal([]byte(body), &completion) == nil {
			requireUsableOrRejected(t, &completion)
		}
	})
}

func FuzzEventStream(f *testing.F) {
	f.Add(": ping\n\ndata: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\ndata: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]")
	f.Add(`data: {"choices":[{"finish_reason":"tool_calls","delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"search","arguments":"{}"}}]}}]}`)
	f.Add("event: error\r\ndata: {\"code\":429}\r\n\r\n")
	f.Fuzz(func(t *testing.T, stream string) {
		if completion, err := readStreamText(t, stream); err == nil {
			requireUsableOrRejected(t, completion)
		}
	})
}

// FuzzStreamedText checks that deltas of any size join to their text, and that no prefix of the stream gives a part of it.
func FuzzStreamedText(f *testing.F) {
	f.Add("data: [DONE]\n\n{\"é\": \u2028}", uint8(3), uint16(90))
	f.Fuzz(func(t *testing.T, text string, deltaSize uint8, cutOffset uint16) {
		runes, stream := []rune(text), ""
		for delta := range slices.Chunk(runes, int(deltaSize)+1) {
			stream += `data: {"choices":[{"delta":{"content":` + quoteJSON(string(delta)) + "}}]}\n\n"
		}
		stream += `data: {"choices":[{"finish_reason":"stop"}]}`
		completion, err := readStreamText(t, stream)
		require.NoError(t, err)
		require.Equal(t, string(runes), completion.Choices[0].Message.Content)

		_, err = readStreamText(t, stream[:int(cutOffset)%len(stream)])
		var actual *failure.Error
		require.ErrorAs(t, err, &actual)
		require.Equal(t, failure.Transient, actual.Classify(), actual.Detail)
	})
}

// FuzzExtractJSON checks that the result is JSON from the text, that wrapping does not change it, and that truncation loses it.
func FuzzExtractJSON(f *testing.F) {
	for _, seed := range []string{`{"a": [1, {"b": "}"}]}`, "See [1]:\n```json\n[\"</think>\"]\n```", `<think>{"a":1}</think>{"a":2}`, `[{"a":1},{"a":2}]`} {
		f.Add(seed, uint16(9))
	}
	f.Fuzz(func(t *testing.T, text string, cutOffset uint16) {
		value, err := extractJSON(text)
		if err != nil {
			return
		}
		require.True(t, json.Valid([]byte(value)))
		require.Contains(t, text, value)
		for _, format := range []string{"%s", "Here it is:\n```json\n%s\n```\nDone.", `<think>Perhaps {"draft": 1}.</think>%s`} {
			actual, err := extractJSON(fmt.Sprintf(format, value))
			require.NoError(t, err)
			require.Equal(t, value, actual)
		}
		if value[0] == '{' || value[0] == '[' {
			_, err := extractJSON(value[:int(cutOffset)%len(value)])
			require.Error(t, err)
		}
	})
}

// FuzzErrorResponse checks that any body is classified, and that an echo of it in an unknown field selects nothing.
func FuzzErrorResponse(f *testing.F) {
	for _, seed := range []string{`{"error":{"code":"insufficient_quota"}}`, `<Error><Code>SlowDown</Code></Error>`, `[{"retryDelay":"1e99"}`, "Try again in 7m12.5s"} {
		f.Add(uint8(29), seed)
	}
	f.Fuzz(func(t *testing.T, statusOffset uint8, body string) {
		classifyBody := func(body string) *failure.Error {
			return statusRules{}.classifyResponse(newErrorResponse(400+int(statusOffset)%200, nil, []byte(body))).failure
		}
		actual := classifyBody(body)
		require.True(t, actual.RetryAfter >= 0 && actual.RetryAfter <= maxRetryAfter, actual.RetryAfter)
		require.False(t, actual.Status >= 500 && actual.Effect == failure.EffectNone && actual.Class != failure.Throttled, "a server error may have had an effect")
		echo := quoteJSON(body)
		if json.Valid([]byte(body)) {
			echo = body
		}
		require.Equal(t, classifyBody(`{}`), classifyBody(`{"error":{"input":`+echo+`}}`))
	})
}

// FuzzRetryDelay checks that any header gives a delay within the limit, and that seconds are read exactly.
func FuzzRetryDelay(f *testing.F) {
	for _, seed := range []string{"6", "-1", "NaN", "1e300", "1m3s", "1700000009000", "Tue, 14 Nov 2023 22:13:25 GMT", `"default";r=0;t=30`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, name := range []string{"Retry-After", "Retry-After-Ms", "X-Ratelimit-Reset", "Ratelimit", "Date"} {
			response := errorResponse{header: http.Header{name: {value}, "X-Ratelimit-Remaining": {"0"}}, messages: []string{"retry after " + value}}
			delay, _ := response.findRetryDelay(time.Unix(1_700_000_000, 0))
			require.True(t, delay >= 0 && delay <= maxRetryAfter, "%s: %s", name, delay)
			if seconds, err := strconv.ParseUint(value, 10, 32); err == nil && name == "Retry-After" {
				require.Equal(t, min(time.Duration(seconds)*time.Second, maxRetryAfter), delay)
			}
		}
	})
}

// FuzzDecodeText checks that the result is UTF-8 with no replaced character, and that UTF-8 is not converted unless another charset is declared.
func FuzzDecodeText(f *testing.F) {
	f.Add("text/plain; charset=iso-8859-1", []byte("caf\xe9"))
	f.Add("application/json", []byte("\xff\xfe1\x00"))
	f.Add("text/html", []byte("<meta charset=shift_jis>\x82\xa0"))
	f.Fuzz(func(t *testing.T, contentType string, data []byte) {
		format := parseContentType(contentType)
		text, err := format.decodeText(data)
		if err != nil {
			return
		}
		require.True(t, utf8.Valid(text))
		require.LessOrEqual(t, bytes.Count(text, []byte("\uFFFD")), bytes.Count(data, []byte("\uFFFD")))
		if format.charset == "" && utf8.Valid(data) {
			require.Equal(t, strings.TrimPrefix(string(data), "\uFEFF"), string(text))
		}
	})
}

// FuzzDecompress checks that corrupt data is reported as such, and that truncated gzip is never read as complete.
func FuzzDecompress(f *testing.F) {
	f.Add([]byte("\x1f\x8b\x08 text"), uint16(12))
	f.Add([]byte("\x78\x9c\x4b\x04\x00\x00\x62\x00\x62"), uint16(0))
	f.Fuzz(func(t *testing.T, data []byte, cutOffset uint16) {
		readContent := func(data []byte, compression string) ([]byte, error) {
			return io.ReadAll(content{body: bytes.NewReader(data), compression: compression}.decompress().body)
		}
		for _, compression := range []string{"gzip", "deflate"} {
			if _, err := readContent(data, compression); err != nil {
				require.ErrorAs(t, err, new(contentError))
			}
		}
		var compressed bytes.Buffer
		writer := gzip.NewWriter(&compressed)
		_, _ = writer.Write(data) // Close reports any error
		require.NoError(t, writer.Close())
		actual, err := readContent(compressed.Bytes(), "gzip")
		require.NoError(t, err)
		require.Equal(t, string(data), string(actual))
		const magicLength = 3 // anything shorter is not recognized as gzip
		_, err = readContent(compressed.Bytes()[:max(int(cutOffset)%compressed.Len(), magicLength)], "gzip")
		require.ErrorAs(t, err, new(contentError))
	})
}
