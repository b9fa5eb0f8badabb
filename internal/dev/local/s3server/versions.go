package s3server

import (
	"encoding/xml"
	"net/http"
	"strings"

	"github.com/johannesboyne/gofakes3"
)

// listVersions serves ListObjectVersions as S3 does for a bucket without versioning: each object has one version, "null".
func (s *Server) listVersions(w http.ResponseWriter, r *http.Request) {
	bucket, query := strings.Trim(r.URL.Path, "/"), r.URL.Query()
	page := gofakes3.ListBucketPage{Marker: query.Get("key-marker"), MaxKeys: gofakes3.MaxBucketVersionKeys}
	objects, err := s.backend.ListBucket(bucket, &gofakes3.Prefix{Prefix: query.Get("prefix")}, page)
	if gofakes3.HasErrorCode(err, gofakes3.ErrNoSuchBucket) {
		writeError(w, http.StatusNotFound, gofakes3.ErrNoSuchBucket, "The specified bucket does not exist")
		return
	}
	if err != nil {
		writeError(w, http.StatusInternalServerError, gofakes3.ErrInternal, err.Error())
		return
	}
	listing := gofakes3.ListBucketVersionsResult{
		Name: bucket, Prefix: query.Get("prefix"), MaxKeys: page.MaxKeys, IsTruncated: objects.IsTruncated, NextKeyMarker: objects.NextMarker,
	}
	for _, o := range objects.Contents {
		listing.Versions = append(listing.Versions, &gofakes3.Version{Key: o.Key, VersionID: "null", IsLatest: true, LastModified: o.LastModified, Size: o.Size, ETag: o.ETag})
	}
	w.Header().Set("Content-Type", "application/xml")
	_ = xml.NewEncoder(w).Encode(listing) // fails only if the client has disconnected
}
