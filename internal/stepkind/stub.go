package stepkind

import "net/http"

// receiveStubResponse takes the response to req from Clients.StubResponse. Its results are those of sendRequest.
func (c *call) receiveStubResponse(req *http.Request, rules statusRules) (*http.Response, error) {
	res := c.StubResponse(req)
	if rules.isSuccess(res.StatusCode) {
		return res, nil
	}
	defer res.Body.Close()
	return nil, rules.describeErrorResponse(req, res)
}
