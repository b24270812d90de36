package host

import (
	"strings"
)

// settingsOff are set to 0.
const settingsOff = `
	format_display_secrets_in_show_and_select show_table_uuid_in_table_create_query_if_not_nil use_query_cache async_insert
	max_execution_time max_result_rows max_result_bytes flatten_nested data_type_default_nullable max_table_size_to_drop
	max_partition_size_to_drop check_table_dependencies check_referential_table_dependencies
	database_atomic_wait_for_drop_and_detach_synchronously ignore_drop_queries_probability mutations_sync
`

// settingsOn are set to 1. Most see to it that a definition which the server has once accepted is accepted again.
const settingsOn = `
	alter_partition_verbose_result allow_materialized_view_with_bad_select allow_suspicious_low_cardinality_types
	allow_suspicious_fixed_string_types allow_suspicious_codecs allow_suspicious_indices allow_suspicious_primary_key
	allow_suspicious_ttl_expressions allow_suspicious_variant_types allow_deprecated_syntax_for_merge_tree
	allow_experimental_codecs allow_experimental_json_type allow_experimental_object_type allow_experimental_variant_type
	allow_experimental_dynamic_type allow_experimental_time_time64_type allow_experimental_qbit_type
	allow_experimental_nullable_tuple_type allow_experimental_statistics allow_experimental_full_text_index
	allow_experimental_vector_similarity_index allow_experimental_refreshable_materialized_view allow_experimental_window_view
	allow_experimental_time_series_table allow_experimental_alias_table_engine
`

// settings hold whatever the account's profile says.
func settings() map[string]string {
	all := map[string]string{"max_query_size": "67108864"}
	for name := range strings.FieldsSeq(settingsOff) {
		all[name] = "0"
	}
	for name := range strings.FieldsSeq(settingsOn) {
		all[name] = "1"
	}
	return all
}
