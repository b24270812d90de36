//go:build unix

package syntax

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	_ "unsafe" // for go:linkname

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"github.com/wasilibs/wazero-helpers/allocator"
)

// The grammar is WebAssembly, which go-pgquery compiles anew in every process, for two seconds and
// 300 MB. It has no setting for wazero's cache, so these name its variables, and a compiled grammar is
// put there before its first use. TestCacheFitsTheLibrary fails if it is upgraded without a look at them.
var (
	//go:linkname grammarCode github.com/wasilibs/go-pgquery/internal/wasm.LibPGQuery
	grammarCode []byte
	//go:linkname memoryCode github.com/wasilibs/go-pgquery/internal/wasm.Memory
	memoryCode []byte
	//go:linkname libraryOnce github.com/wasilibs/go-pgquery/parser.wasmInitOnce
	libraryOnce sync.Once
	//go:linkname libraryRuntime github.com/wasilibs/go-pgquery/parser.wasmRT
	libraryRuntime wazero.Runtime
	//go:linkname libraryGrammar github.com/wasilibs/go-pgquery/parser.wasmCompiled
	libraryGrammar wazero.CompiledModule
	//go:linkname libraryRoot github.com/wasilibs/go-pgquery/parser.rootMod
	libraryRoot api.Module
)

// useCache takes the grammar from the user's cache folder, or leaves it there. If that fails, the
// library compiles its own.
var useCache = sync.OnceFunc(func() {
	dir, ok := privateCache()
	if !ok {
		return
	}
	if err := loadGrammar(context.Background(), dir); err != nil {
		_ = os.RemoveAll(dir) // it may be damaged
	}
})

// privateCache refuses a folder that another user can write to, since it holds machine code.
func privateCache() (dir string, ok bool) {
	caches, err := os.UserCacheDir()
	if err != nil {
		return "", false
	}
	dir = filepath.Join(caches, "instep", "grammar")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", false
	}
	for _, folder := range []string{caches, filepath.Dir(dir), dir} {
		info, err := os.Stat(folder)
		if err != nil || info.Mode()&0o002 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			return "", false
		}
	}
	return dir, true
}

func loadGrammar(ctx context.Context, dir string) error {
	cache, err := wazero.NewCompilationCacheWithDir(dir)
	if err != nil {
		return err
	}
	const features = api.CoreFeaturesV2 | experimental.CoreFeaturesThreads | experimental.CoreFeaturesExceptionHandling
	ctx = experimental.WithMemoryAllocator(ctx, allocator.NewNonMoving())
	// With debug information the cache has a map of the source, which takes a system call for each entry to read.
	config := wazero.NewRuntimeConfig().WithCoreFeatures(features).WithCompilationCache(cache).WithDebugInfoEnabled(false)
	runtime := wazero.NewRuntimeWithConfig(ctx, config)
	grammar, err := runtime.CompileModule(ctx, grammarCode)
	if err != nil {
		return err
	}
	if _, err := wasi_snapshot_preview1.Instantiate(ctx, runtime); err != nil {
		return err
	}
	if _, err := runtime.InstantiateWithConfig(ctx, memoryCode, wazero.NewModuleConfig().WithName("env")); err != nil {
		return err
	}
	root, err := runtime.InstantiateModule(ctx, grammar, wazero.NewModuleConfig().WithName("").WithSysNanotime().WithStartFunctions("_initialize"))
	if err != nil {
		return err
	}
	libraryOnce.Do(func() {
		libraryRuntime = runtime
		libraryGrammar = grammar
		libraryRoot = root
	})
	return nil
}
