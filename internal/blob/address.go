package blob

import (
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
)

// Address says where a store is. Exactly one of its fields is set.
type Address struct {
	// Folder is an absolute path.
	Folder string
	Bucket *Bucket
}

// Store returns the store at the address. It touches nothing.
func (a Address) Store() Store {
	if a.Bucket != nil {
		return a.Bucket
	}
	return NewFolder(a.Folder)
}

// ParseOptions say how an address is read.
type ParseOptions struct {
	// Noun is what errors call the store, such as "lake".
	Noun string
	// Base is the folder at which a relative path starts. If it is empty, that is the working directory.
	Base string
	// LooseFileURL takes all that follows file:// for the path, which may then be relative, or hold ? and #.
	// Otherwise a URL that has another host, a query or a fragment is refused.
	LooseFileURL bool
}

// Parse reads a folder's path, a file:// URL or an s3:// URL. It touches nothing, and its error never quotes the address.
func Parse(address string, opts ParseOptions) (Address, error) {
	scheme, _, isURL := strings.Cut(address, "://")
	switch {
	case !isURL:
		return opts.folder(address)
	case strings.EqualFold(scheme, "s3"):
		bucket, err := parseBucket(address)
		return Address{Bucket: bucket}, err
	case strings.EqualFold(scheme, "file"):
		path, err := opts.pathOf(address)
		if err != nil {
			return Address{}, err
		}
		return opts.folder(path)
	}
	return Address{}, opts.malformed()
}

func (o ParseOptions) folder(path string) (Address, error) {
	if path == "" {
		return Address{}, fmt.Errorf("the %s's folder is not named", o.Noun)
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(o.Base, path)
	}
	path, err := filepath.Abs(path)
	return Address{Folder: path}, err
}

// pathOf reads a file:// URL.
func (o ParseOptions) pathOf(address string) (string, error) {
	if !o.LooseFileURL {
		u, err := url.Parse(address)
		if err != nil || u.Host != "" && u.Host != "localhost" || u.RawQuery != "" || u.Fragment != "" {
			return "", o.malformed()
		}
		return u.Path, nil
	}
	_, path, _ := strings.Cut(address, "://")
	if local, ok := strings.CutPrefix(path, "localhost/"); ok {
		path = "/" + local
	}
	path, err := url.PathUnescape(path)
	if err != nil {
		return "", fmt.Errorf("the %s's URL has a %% that begins no escape; write it as %%25", o.Noun)
	}
	return path, nil
}

func (o ParseOptions) malformed() error {
	return fmt.Errorf("a %s is a folder, file:///folder or s3://bucket/prefix", o.Noun)
}
