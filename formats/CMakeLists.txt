add_library(tstore_formats STATIC
  checkpoint.cpp contents.cpp input_file.cpp json.cpp load.cpp npy.cpp output_file.cpp
  safetensors.cpp save.cpp shards.cpp)
target_link_libraries(tstore_formats PUBLIC tstore::client_static tstore_internal
                                     PRIVATE nlohmann_json::nlohmann_json)
