package stepkind

import (
	"cmp"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/redact"
	"github.com/sqsflow/sqsflow/results"
)

// Policy restricts the hosts and the S3 objects that the jobs of one pipeline can select.
type Policy struct {
	// Results is the s3:// location of the results.
	Results string
	// AllowedHosts and AllowedBuckets are the pipeline's fields of those names.
	AllowedHosts, AllowedBuckets []string
	// NamedURLs are the URLs of the config's steps.
	NamedURLs []*url.URL
	// Env is the variables that the config reads.
	Env []redact.Variable
	// HasTenant is set if the pipeline has `tenant`.
	HasTenant bool
}

// isNamedHost reports whether the config names the host of target. A step's URL names only its own port.
func (p *Policy) isNamedHost(target *url.URL) bool {
	host, port := strings.ToLower(target.Hostname()), readPort(target)
	return slices.ContainsFunc(p.NamedURLs, func(named *url.URL) bool { return isSameService(named, target) }) ||
		slices.ContainsFunc(p.AllowedHosts, func(pattern string) bool {
			allowed := url.URL{Host: strings.ToLower(pattern)}
			suffix, isWildcard := strings.CutPrefix(allowed.Hostname(), "*")
			return (host == suffix || isWildcard && strings.HasSuffix(host, suffix)) && cmp.Or(allowed.Port(), port) == port
		})
}

// isSameService is true for the same host and port, and for an upgrade to TLS on the default ports. It is false if TLS is dropped.
func isSameService(from, to *url.URL) bool {
	return strings.EqualFold(from.Hostname(), to.Hostname()) && (to.Scheme == from.Scheme || to.Scheme == "https") &&
		(from.Port() == to.Port() || readPort(from) == readPort(to))
}

func readPort(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}

func (p *Policy) readsSecret(usage *expr.Usage) bool {
	return usage.AllEnv || slices.ContainsFunc(p.Env, func(v redact.Variable) bool { return v.Secret && slices.Contains(usage.Env, v.Name) })
}

// checkObject returns an error if the job workID may not select ref.
func (p *Policy) checkObject(ref objectRef, workID string) error {
	for _, object := range listInterpretations(ref) {
		isUnder := func(location string) bool { return hasLocationPrefix(object, location) }
		switch {
		case strings.ContainsAny(ref.bucket, "/:") && (len(p.AllowedBuckets) > 0 || !strings.HasPrefix(ref.bucket, "arn:")):
			return failure.New(results.ReasonRefused, "the job names the bucket %s, which is not a bucket name", excerptValue(ref.bucket))
		case isUnder(p.Results + "/" + workID), slices.ContainsFunc(p.AllowedBuckets, isUnder):
		case len(p.AllowedBuckets) > 0:
			return failure.New(results.ReasonRefused, "the job names %s, which is outside the pipeline's allowed_buckets", ref)
		case isUnder(p.Results):
			return failure.New(results.ReasonRefused, "the job names %s, which is under results and not its own; to permit that, list the prefix in the pipeline's allowed_buckets", ref)
		}
	}
	return nil
}

func (p *Policy) isUnderResults(ref objectRef) bool {
	return slices.ContainsFunc(listInterpretations(ref), func(object string) bool { return hasLocationPrefix(object, p.Results) })
}

// listInterpretations returns the objects that ref may reach. S3 takes a key literally, but a proxy or the client of a presigned URL may resolve its dot segments.
func listInterpretations(ref objectRef) []string {
	return []string{ref.String(), "s3://" + ref.bucket + path.Clean("/"+ref.key)}
}

func hasLocationPrefix(object, location string) bool {
	return strings.HasPrefix(object+"/", strings.TrimRight(location, "/")+"/")
}

var (
	globalIPv6Prefix = netip.MustParsePrefix("2000::/3")
	nat64Prefix      = netip.MustParsePrefix("64:ff9b::/96")
	// reservedPrefixes are IANA's special-purpose ranges that netip.Addr has no method for, and Azure's host agent.
	reservedPrefixes = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("168.63.129.16/32"),
		netip.MustParsePrefix("192.0.0.0/24"), netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("198.18.0.0/15"),
		netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("240.0.0.0/4"),
		netip.MustParsePrefix("2001::/23"), netip.MustParsePrefix("2001:db8::/32"), netip.MustParsePrefix("2002::/16"), netip.MustParsePrefix("3fff::/20"),
	}
)

func isPublicAddress(address netip.Addr) bool {
	if address = address.WithZone("").Unmap(); nat64Prefix.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return address.IsGlobalUnicast() && !address.IsPrivate() && (address.Is4() || globalIPv6Prefix.Contains(address)) &&
		!slices.ContainsFunc(reservedPrefixes, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}
